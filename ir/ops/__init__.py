"""Defining ops: their rule tables, the registry, and the inference of types and constants."""
