"""The families of encoders, which embed, rerank and classify."""
