"""Targets for fuzzing: each takes any bytes, and raises only if it has found a fault."""
