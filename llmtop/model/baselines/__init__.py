"""A launch's usual acceptance and step rates, which findings hold the latest samples against."""
