"""HTTP sources and sinks."""
