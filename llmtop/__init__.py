"""llmtop: a terminal monitor for LLM serving runs that says why a run is slow."""

import llmtop_compat  # noqa: F401  (lets moved modules be imported from their old paths)
