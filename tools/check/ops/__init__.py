"""`check-ops`: the samples of each op, run in a back end and judged against irtool."""
