"""Sequences, KV pages and sampling. Knows tokens, never text."""
