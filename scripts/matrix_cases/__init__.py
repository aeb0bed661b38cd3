"""The parts of scripts/matrix."""
