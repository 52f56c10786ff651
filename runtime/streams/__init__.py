"""Streams: windows, aggregates and joins, run as one operator of the pattern engine."""
