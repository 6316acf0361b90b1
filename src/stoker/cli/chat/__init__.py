"""The conversation that `stoker chat` holds in a terminal."""
