"""Runs a template that a stranger wrote, within limits."""
