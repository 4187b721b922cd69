"""One calibrated probability from an embedding, rules and counts."""
