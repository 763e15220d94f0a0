"""Golden tests, and the generic tests of ops."""
