"""The passes that add derivatives to a program."""
