"""What needs a game's rules and not just its episodes: search, symmetries and exploitability, for OpenSpiel."""
