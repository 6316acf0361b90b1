"""Multiplying rows by weight matrices."""
