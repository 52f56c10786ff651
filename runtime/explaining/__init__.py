"""Why a pattern matched, or did not."""
