"""Released names that llmtop itself no longer uses. They are reached through `llmtop_compat.table`."""
