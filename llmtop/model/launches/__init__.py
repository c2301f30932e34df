"""Each load of a model: what it loaded, how it was set up, and where the next begins."""
