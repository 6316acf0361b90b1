"""From a tokenizer's files to GGUF's metadata."""
