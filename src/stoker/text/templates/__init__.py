"""From messages to a prompt, by a model's chat template."""
