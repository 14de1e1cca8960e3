"""The checkpoint folder, and how values are encoded in it."""
