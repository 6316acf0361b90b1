"""Tool calls: their grammar, and reading them in each family's syntax."""
