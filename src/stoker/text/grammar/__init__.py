"""Holds a reply to a JSON schema, a regular expression, choices or a grammar, through llguidance."""
