"""Rules on what a server reports: errors, context, cache, queue and placement."""

from llmtop_compat import keep_old_names

keep_old_names(__name__)
