"""Running a program with NumPy: it is planned once, and the plan is then executed."""
