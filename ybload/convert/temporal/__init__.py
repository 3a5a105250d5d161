"""Date, time and interval columns."""
