"""The grammars of PIR text and of the compact syntax, and their parsers."""
