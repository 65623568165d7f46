"""Plants, constraints, test controllers, rollouts and reports. Nothing here imports torch."""
