"""How fast decoding goes and how well drafts are accepted, now and usually."""

from llmtop_compat import keep_old_names

keep_old_names(__name__)
