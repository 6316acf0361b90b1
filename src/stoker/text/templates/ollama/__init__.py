"""Chat formats for Ollama's models whose files carry no Jinja template."""
