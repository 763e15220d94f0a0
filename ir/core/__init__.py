"""The IR itself: types, values, ops and blocks, and how they are built, printed and verified."""
