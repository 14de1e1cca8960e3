"""Sampling replies from a model."""
