"""The MemoryStore plug-in: tables that all contexts share."""
