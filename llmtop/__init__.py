"""llmtop: a terminal monitor for LLM serving runs that says why a run is slow."""
