"""A run, or several, as figures, tables and files."""
