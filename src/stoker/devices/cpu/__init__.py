"""The CPU as a device: kernels that are compiled as they are needed, and a pool of threads."""
