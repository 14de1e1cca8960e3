"""Stand-ins for RLlib's algorithms and configs, and for what Tune makes of them."""
