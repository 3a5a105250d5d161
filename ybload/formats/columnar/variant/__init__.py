"""VARIANT values as JSON text, a column at a time."""
