"""Writing a model anew in a smaller type."""
