"""Learners, the decision graph, calibration and export."""
