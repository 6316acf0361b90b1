"""Harmony, the format of gpt-oss, in which a turn is several messages, each on a channel."""
