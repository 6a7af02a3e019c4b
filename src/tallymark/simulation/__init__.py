"""Rehearses conversations with an agent, and learns from those that fail."""
