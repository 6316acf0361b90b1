"""Models in Ollama's layout. Ollama's own are read where they lie, and nothing there is ever written."""
