"""The `rl` command."""
