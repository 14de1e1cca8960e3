"""Text games for two or more players."""
