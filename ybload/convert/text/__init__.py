"""Text columns, and any value as text."""
