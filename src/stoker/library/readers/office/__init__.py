"""The formats of office suites."""
