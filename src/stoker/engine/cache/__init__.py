"""The state of sequences: its pages, the prefix cache, and the memory that models share."""
