"""A report's figures as headings, tables and sentences."""

from llmtop_compat import keep_old_names

keep_old_names(__name__)
