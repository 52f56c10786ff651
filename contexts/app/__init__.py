"""An app before it runs: its config, its classes and the checks on both."""
