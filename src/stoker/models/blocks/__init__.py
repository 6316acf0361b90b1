"""The mechanisms that layers are made of."""
