"""Runs, sweeps and bench tables side by side. `llmtop.compare` is the function that it serves."""
