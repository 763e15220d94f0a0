"""Running a program on a batch of inputs at once."""
