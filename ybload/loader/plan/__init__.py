"""Matching the sources' fields to the table's columns, and creating the table for --create-table."""
