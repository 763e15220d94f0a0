"""Watching and shrinking programs."""
