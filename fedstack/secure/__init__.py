"""Joint operations on private data."""
