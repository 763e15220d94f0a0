"""The files that hold programs: text, logs, the compact syntax and saved models."""
