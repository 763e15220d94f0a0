"""The judges. Each closes obligations of one kind, or shows a fault."""
