"""Apps: their config, the coordinator, context processes, channels and epochs."""
