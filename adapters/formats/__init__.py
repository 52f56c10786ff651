"""From bytes to rows and back: the readers and writers of each format."""
