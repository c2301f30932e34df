"""How a server was started, and the text that starts it again with a fix. Nothing here runs or stores that text."""
