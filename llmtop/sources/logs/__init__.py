"""Logs: files, pipes, Docker and journald."""
