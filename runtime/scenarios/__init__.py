"""Scenarios: state machines that become monitors."""
