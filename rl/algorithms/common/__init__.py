"""What the algorithms of a family share."""
