"""One calibrated probability from an embedding, composite weights, rules and counts."""
