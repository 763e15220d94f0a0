"""From Paddle's eager mode to programs and back. All modules but `api` import Paddle."""
