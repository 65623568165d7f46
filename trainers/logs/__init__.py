"""Learning from logs, with no simulator."""
