"""The formats that people type, and that an editor shows line for line."""
