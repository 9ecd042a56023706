"""The search for the edges of each query row among all fitted rows."""
