"""Facts about a program: aliases, liveness and shapes."""
