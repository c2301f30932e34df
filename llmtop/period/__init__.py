"""Cuts a run down to what came since some time."""
