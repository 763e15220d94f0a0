"""Keeping less for the backward pass, by computing forward values again."""
