"""The routes that are particular to llama.cpp's server."""
