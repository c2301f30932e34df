"""Textual widgets that draw the plain data they are given."""
