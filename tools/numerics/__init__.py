"""Checking programs by running them."""
