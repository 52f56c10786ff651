"""Kafka sources and sinks."""
