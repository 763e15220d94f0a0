"""Reading a dump that holds a backward pass: which value is the gradient of which."""
