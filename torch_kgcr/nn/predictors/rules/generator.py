"""RNNLogic's generator of rules."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding, Linear, Module


class RuleGenerator(Module):
    """An LSTM that writes a rule's body, relation by relation, given the relation to predict.

    Args:
        num_relations: The number of relations, without inverses.
        max_length: The most atoms in a body.
    """

    def __init__(self, num_relations: int, max_length: int, embedding: int = 512, hidden: int = 256) -> None:
        super().__init__()
        self.max_length, kinds = max_length, 2 * num_relations
        self.embedding, self.recurrent = Embedding(kinds, embedding), Linear(hidden, 4 * hidden)
        self.inputs = Linear(embedding, 8 * hidden, bias=False)
        self.out = Linear(hidden, kinds + 1)  # The last ends the body, so that -1 picks it.

    def forward(self, relation: Tensor, bodies: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """For ``[P]`` relations: ``[P, L]`` bodies, which are drawn unless given, and their log-probabilities."""
        # An LSTM's input term is a table lookup here, which torch's own module would multiply out for every token.
        of_token, of_relation = self.inputs(self.embedding.weight).chunk(2, dim=1)
        state = cell = of_token.new_zeros(len(relation), self.recurrent.in_features)
        token, total, written = relation, of_token.new_zeros(len(relation)), []
        for step in range(self.max_length):
            gates = (
                self.recurrent(state) + F.embedding(token.clamp(min=0), of_token) + F.embedding(relation, of_relation)
            )
            keep, take, show, new = gates.chunk(4, dim=1)
            cell = keep.sigmoid() * cell + take.sigmoid() * new.tanh()
            state = show.sigmoid() * cell.tanh()
            logits, going = self.out(state), token >= 0
            if step == 0:
                logits[:, -1] = -torch.inf
            chances = logits.log_softmax(1)
            token = torch.multinomial(chances.exp(), 1)[:, 0] if bodies is None else bodies[:, step]
            token = token.where(going & (token < len(of_token)), -1)
            total = total + chances[torch.arange(len(token), device=token.device), token] * going
            written.append(token)
        return torch.stack(written, dim=1), total
