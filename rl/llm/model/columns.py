"""The columns that a batch of tokens has beside the usual ones."""

TOKENS, POSITIONS = "tokens", "positions"
EPISODE_TOKENS = "episode_tokens"  # How many tokens were sampled in the row's whole episode.
