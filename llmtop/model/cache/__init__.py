"""Conversations, and the prompt that their turns read again."""
