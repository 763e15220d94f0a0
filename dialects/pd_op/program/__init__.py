"""Inputs and outputs, control flow and tensor arrays."""
