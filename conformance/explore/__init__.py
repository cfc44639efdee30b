"""Generated programs: making them, playing them, judging their records and shrinking them."""
