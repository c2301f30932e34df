"""Text in, typed events out. No I/O and no clock."""
