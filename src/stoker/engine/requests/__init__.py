"""Many requests at once, on the model's thread."""
