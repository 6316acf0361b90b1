"""Reading LoRA adapters, and fitting them to the matrices of a model."""
