"""What llmtop keeps of past launches: their recordings, and an index. docs/watching.md describes it."""
