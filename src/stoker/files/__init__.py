"""Model files: GGUF, safetensors and the hub."""
