"""What the spans of one request show: its steps, its answer, its tool calls and its cost."""
