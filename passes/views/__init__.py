"""The eager meaning of views, in which a write shows through every view of a tensor."""
