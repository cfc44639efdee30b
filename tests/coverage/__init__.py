"""How much of each provider's code the suite runs."""
