"""The commands: arguments in, exit code out. Nothing outside this package imports click or exits."""
