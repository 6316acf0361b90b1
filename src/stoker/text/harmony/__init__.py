"""Reads and constrains a turn in Harmony, which `text/channels.py` describes."""
