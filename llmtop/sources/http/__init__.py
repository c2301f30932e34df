"""A server's read-only routes."""

from llmtop_compat import keep_old_names

keep_old_names(__name__)
