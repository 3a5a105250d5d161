"""gpload's control files and flags."""
