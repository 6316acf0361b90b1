"""The public objects, which join text to the engine."""
