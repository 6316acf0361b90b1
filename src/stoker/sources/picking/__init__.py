"""Which of the files at a place are the model."""
