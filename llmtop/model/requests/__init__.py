"""Each request from its start to its end, and their totals."""
