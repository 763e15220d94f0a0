"""Differentiation of sequences of ops. The passes, the generated `X_grad` ops and control flow all build on it."""
