"""PIR as text: finding dumps in a file, parsing them, and printing."""
