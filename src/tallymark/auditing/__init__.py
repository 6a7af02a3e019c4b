"""Checks a judge against labels."""
