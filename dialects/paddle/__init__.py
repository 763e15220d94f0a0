"""Paddle itself: its signatures, its older versions, and what it cannot run."""
