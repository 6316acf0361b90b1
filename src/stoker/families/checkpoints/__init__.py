"""What families share to read the checkpoints that transformers saves."""
