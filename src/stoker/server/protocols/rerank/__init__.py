"""Reranking as Jina and Cohere offer it, and as Text Embeddings Inference does."""
