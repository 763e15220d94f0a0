"""Patterns, and the driver that rewrites with them."""
