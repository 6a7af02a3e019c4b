"""Spans in, from OpenTelemetry and from files; and spans out, from our own code."""
