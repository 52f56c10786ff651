"""One context: events, matcher, sequencer, monitors and sessions. No I/O and no wall clock."""
