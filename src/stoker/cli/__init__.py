"""The command line: parse arguments, call the public API, print. One module a command."""
