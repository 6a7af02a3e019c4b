"""Where runs are kept: one set of queries for SQLite and PostgreSQL."""
