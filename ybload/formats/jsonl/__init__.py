"""JSON Lines: an object on each line, whose keys are the fields."""
