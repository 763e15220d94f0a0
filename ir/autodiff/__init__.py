"""Differentiation of sequences of ops. Passes, `X_grad` ops and control flow build on it."""
