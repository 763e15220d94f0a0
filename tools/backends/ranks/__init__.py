"""Running the programs of several ranks together."""
