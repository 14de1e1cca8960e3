"""`rl migrate`, which rewrites RLlib's scripts and converts its checkpoints."""
