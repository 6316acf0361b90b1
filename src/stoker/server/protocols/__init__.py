"""The ways in which clients speak to the server. Each only translates."""
