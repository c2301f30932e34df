"""Each GPU's readings, and which server it works for."""

from llmtop_compat import keep_old_names

keep_old_names(__name__)
