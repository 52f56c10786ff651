"""The readers and writers of each format."""
