"""From what a user names to a GGUF file on disk."""
