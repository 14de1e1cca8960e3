"""Stand-ins for RLlib's envs, episodes, connectors and callbacks."""
