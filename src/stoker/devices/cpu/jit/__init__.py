"""The vector language, its targets, the code cache and the thread pool."""
