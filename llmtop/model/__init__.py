"""The state of each server and GPU, built from records. It reads no clock and does no I/O."""
