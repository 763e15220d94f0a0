"""Looking at programs and runs: drawings, costs, the catalogue of ops, and traces."""
