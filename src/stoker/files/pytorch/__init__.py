"""Checkpoints that torch saved, read without torch."""
