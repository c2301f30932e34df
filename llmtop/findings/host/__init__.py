"""Rules on the machine that a server runs on. Its readings come priced, so they need no baseline."""
