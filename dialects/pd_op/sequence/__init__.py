"""Recurrent layers, sequence losses, decoding and attention."""
