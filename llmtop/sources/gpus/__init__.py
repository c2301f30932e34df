"""GPUs: one module for each vendor, and those of another machine."""

from llmtop_compat import keep_old_names

keep_old_names(__name__)
