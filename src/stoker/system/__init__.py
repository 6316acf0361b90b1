"""The machine that Stoker runs on: its disk, memory, cores, proxies and encodings."""
