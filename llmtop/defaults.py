"""The defaults and limits that the command line and the Python API share."""

INTERVAL_S = 1.0
MAX_REQUESTS = 10_000
# The shortest interval between polls, and the shortest watch.
MIN_SECONDS = 0.1
