"""Checkpoints on their way to GGUF files, and the cache of those."""
