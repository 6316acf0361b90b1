"""The commands that put a model to work."""
