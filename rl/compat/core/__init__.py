"""Stand-ins for RLlib's modules, distributions and learners."""
