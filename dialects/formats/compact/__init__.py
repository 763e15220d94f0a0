"""The compact syntax, for programs that people write and read."""
