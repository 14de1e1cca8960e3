"""Maths as pure functions on arrays."""
