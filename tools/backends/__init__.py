"""Running programs outside the NumPy interpreter."""
