"""What the families share to read the headers of GGUF files: Ollama's layout, and keys that go unread."""
