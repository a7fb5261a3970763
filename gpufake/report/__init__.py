"""What a run found: the data, and its JSON and text forms."""
