"""Reading, checking and saving cases."""
