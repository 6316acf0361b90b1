"""The models that Ollama has pulled. They are read where they lie, and nothing there is ever written."""
