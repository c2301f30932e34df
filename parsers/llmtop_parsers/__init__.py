"""Text in, typed events out. No I/O and no clock."""

import llmtop_compat  # noqa: F401  (lets moved modules be imported from their old paths)
