"""Bringing a library up to date with its files."""
