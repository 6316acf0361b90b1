"""Embedders, rerankers and scorers."""
