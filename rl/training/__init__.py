"""From settings to parts: the modules, the league, evaluation and saving."""
