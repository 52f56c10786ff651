"""An event correlation engine: patterns across events and time, as Python classes."""
