"""Reading and writing by slices and indices."""
