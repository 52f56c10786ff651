"""The coordinator: it moves epochs through the hosts, and outlives their deaths."""
