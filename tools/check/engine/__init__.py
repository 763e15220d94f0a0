"""What all checkers share: obligations, inputs, the float64 reference and its bound."""
