"""Speed, memory, quality and the same bits, measured on this machine."""
