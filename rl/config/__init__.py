"""Settings, their checks, and config files."""
