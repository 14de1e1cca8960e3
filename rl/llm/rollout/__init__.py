"""Playing episodes of text, and turning them into batches."""
