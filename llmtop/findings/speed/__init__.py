"""Rules on a decode rate that is lower than it was, or than it could be."""

from llmtop_compat import keep_old_names

keep_old_names(__name__)
