"""Paddle's operators, in one folder for each family."""
