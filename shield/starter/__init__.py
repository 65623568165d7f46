"""The files that `shield init` writes."""
