"""The arithmetic of a model, written in the vector language."""
