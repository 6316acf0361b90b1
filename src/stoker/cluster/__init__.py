"""Batch jobs and replicas of the server, on Ray."""
