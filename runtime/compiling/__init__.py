"""Writes the functions that start, advance and stop the nodes of each step of a pattern.

What the plan makes certain is decided as the source is written, so a match runs few tests or calls.
"""
