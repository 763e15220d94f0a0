"""Programs as Paddle prints them, alone or in a log."""
