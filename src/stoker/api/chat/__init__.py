"""Conversations, with a local model or with a server."""
