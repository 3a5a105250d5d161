"""The ORC reader."""
