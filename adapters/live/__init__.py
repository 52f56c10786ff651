"""What every live source shares, and the two that are local: pipes and followed files."""
