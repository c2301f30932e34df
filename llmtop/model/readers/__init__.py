"""Each kind of source, read into tokens, rates and totals. `ownership.py` says which one speaks."""
