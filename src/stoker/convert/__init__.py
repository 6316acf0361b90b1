"""Writing GGUF files: from safetensors, and in smaller types."""
