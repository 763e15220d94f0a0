"""Is the backward pass in a program that of its forward pass? `check` has the outline."""
