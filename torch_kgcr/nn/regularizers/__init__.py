"""Regularisers: ``regularizer(model, head_index, rel_type, tail_index)`` is a term to add to the loss."""
