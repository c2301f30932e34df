"""Turns what a rule wishes for into an exact change to its launch, and tells whether a change has worked."""
