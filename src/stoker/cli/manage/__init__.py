"""The commands that fetch, shrink and measure models."""
