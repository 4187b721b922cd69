"""Link predictors: the protocol, our models, and adapters for PyG's and PyKEEN's."""
