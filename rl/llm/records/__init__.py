"""What a model did: rollouts as JSONL, and a page to browse them."""
