"""Fourier transforms and framing."""
