"""Reads a tmux pane as a server's log."""
