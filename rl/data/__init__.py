"""Experience as whole arrays, and the files it is kept in."""
