"""Elementwise arithmetic, functions and logic."""
