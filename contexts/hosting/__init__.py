"""The process that hosts a context, or one partition of it."""
