"""Run monitors in a test or a program, with no process and no real time."""

from .contexts.harness import Harness

__all__ = ["Harness"]
