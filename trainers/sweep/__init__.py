"""One config, trained over many seeds and settings on Ray."""
