"""What each panel shows: plain functions from a snapshot to lines."""
