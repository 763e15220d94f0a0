"""The checkers: one engine, its judges, and a short file for each command."""
