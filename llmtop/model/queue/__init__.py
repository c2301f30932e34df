"""The time that requests wait before the server takes them up."""
