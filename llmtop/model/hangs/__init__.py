"""A server that owes work and shows no progress: a long prefill, or a hang."""
