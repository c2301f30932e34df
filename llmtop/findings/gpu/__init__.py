"""Rules on one GPU."""

from llmtop_compat import keep_old_names

keep_old_names(__name__)
