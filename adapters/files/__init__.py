"""Finite files: read in time order, and written so that they can be cut back."""
