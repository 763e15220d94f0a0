"""The passes that report faults and change nothing."""
