"""Stoker runs language models on your own CPU, offline."""

__version__ = "0.1.0"
