"""One module for each command. Each is loaded only when it is run."""
