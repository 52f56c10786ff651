"""What gives the coordinator its epochs: files, live sources or a recording."""
