"""Which statement of the passages answers a question."""
