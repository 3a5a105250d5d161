"""Checking each distinct foreign key once, in place of the trigger that the server runs for each row."""
