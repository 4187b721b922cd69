"""The predictor that solves for the weights of composite reasoning in closed form."""
