"""Link predictors with a vector for each entity and relation."""
