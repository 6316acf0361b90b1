"""Layers that carry a state of fixed size from token to token.

Prompts go token by token too, so chunking cannot change a bit. A step reads a sequence's state from one
page and writes it to another: the first stays as it was, for a step that fails or is taken back.
"""
