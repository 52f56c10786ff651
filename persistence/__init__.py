"""Snapshot storage. What it stores is opaque bytes."""
