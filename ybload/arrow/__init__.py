"""Helpers for Arrow arrays that every layer uses."""
