"""Showing a shield to people: the report and the video."""
