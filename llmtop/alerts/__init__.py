"""Tells of warnings while nobody looks: a line on standard error, and the user's own command."""
