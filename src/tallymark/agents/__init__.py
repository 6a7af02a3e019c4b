"""The reference agent, its tools, and replay of a recorded one."""
