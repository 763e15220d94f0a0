"""Drawing a program."""
