"""Several ops in one: those that Paddle's inference passes make, and those of GPU training."""
