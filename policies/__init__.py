"""Shipped shields: data only. Each is rebuilt from the config of the same name."""
