"""Recording what Paddle's eager mode runs."""
