"""What stored results mean: metrics, the gate and comparisons."""
