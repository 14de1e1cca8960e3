"""Stand-ins for RLlib's algorithms, configs and runners, and for what Tune makes of them."""
