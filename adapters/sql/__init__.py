"""SQL sources and sinks."""
