"""Real bugs of libmlx4 and libmlx5, put back to score the suite."""
