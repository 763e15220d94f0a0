"""`check-rules`: a rewrite rule is judged on programs that are built from its pattern."""
