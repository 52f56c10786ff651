"""Runs an app's contexts as actors on Ray. Imported only with `--ray`."""
