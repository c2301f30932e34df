"""`llmtop bench`: the only part of llmtop that starts a server or sends it work."""
