"""Stoker's own routes. Each module has a `router`, which app.py lists."""
