"""Others' protocols, one to a folder. Each only translates, and none imports another."""
