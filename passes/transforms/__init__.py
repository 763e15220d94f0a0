"""The passes that keep what a program computes."""
