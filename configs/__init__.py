"""Configs of the shipped shields: data only."""
