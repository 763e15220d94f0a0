"""The passes for programs on a mesh."""
