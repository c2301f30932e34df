"""What llmtop keeps of past launches: their recordings, and an index. docs/history.md describes it."""
