"""A run's folder: its logs, its limits and its series of checkpoints."""
