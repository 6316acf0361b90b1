"""From a GGUF file's keys and tensor names to the parts that describe a model."""
