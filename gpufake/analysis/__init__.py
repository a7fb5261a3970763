"""Passes over the log. Each is a consumer that keeps only what it needs."""
