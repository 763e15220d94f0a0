"""Paddle's files: text, logs, saved models, older versions, and what Paddle cannot run."""
