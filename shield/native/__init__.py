"""A shield as C: for firmware, and for the native backend."""
