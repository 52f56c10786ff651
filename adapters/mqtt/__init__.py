"""MQTT sources and sinks."""
