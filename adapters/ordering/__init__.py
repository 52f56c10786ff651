"""Puts rows in time order, and says how far time has come."""
