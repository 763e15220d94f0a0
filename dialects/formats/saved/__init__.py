"""Saved models: the `.json` program and the `.pdiparams` weights."""
