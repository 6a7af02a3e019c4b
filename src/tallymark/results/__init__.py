"""The handles on a run and on a comparison that users hold."""
