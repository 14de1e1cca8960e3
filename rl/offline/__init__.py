"""Episodes in files: recording them, and reading ours, Minari's and users' own tables. docs/offline.md has the rest."""

from rl.offline.dataset import read_episodes
from rl.offline.episode import Episode
from rl.offline.episode_files import EpisodeWriter
from rl.offline.estimates import estimate_return

__all__ = ["Episode", "EpisodeWriter", "estimate_return", "read_episodes"]
