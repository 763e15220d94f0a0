"""The ops that Paddle's inference passes make."""
