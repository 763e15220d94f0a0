"""Eager code as a subject of the engine."""
