"""Calling models: providers, retries, limits and prices."""
