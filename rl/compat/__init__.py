"""RLlib's names, defaults and spellings."""
