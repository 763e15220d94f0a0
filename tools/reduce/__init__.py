"""Shrinking a program that shows a fault."""
