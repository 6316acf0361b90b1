"""From what a user names to a model's file on disk."""
