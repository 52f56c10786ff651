"""Looking into a running app, and changing it."""
