"""Typed, frozen figures of a request, a launch or a period. Every output formats these, and works out none."""
