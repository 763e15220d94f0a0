"""The saved format: a `.json` program and its `.pdiparams` weights."""
