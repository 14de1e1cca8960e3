"""Stand-ins for RLlib's envs, episodes, connectors, runners and callbacks."""
