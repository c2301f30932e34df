"""Speed, memory and accuracy against their targets. docs/performance.md gives the methods."""
