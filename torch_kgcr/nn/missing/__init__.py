"""The links that a graph is missing: their probabilities, the search for the likeliest, and their reasons."""
