"""Turning float weights into GGUF's blocks. A lane is a row, so no result depends on its neighbours."""
