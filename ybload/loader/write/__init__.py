"""Chunks into the table, inside one transaction of one connection."""
