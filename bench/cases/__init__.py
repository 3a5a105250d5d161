"""The cases that the benchmark times."""
