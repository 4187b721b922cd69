"""The probability of a grounding that uses one predicted link in several places."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from torch_kgcr.nn.solvers.protocol import Link


class Formula(NamedTuple):
    """All of some ``parts`` or, in a union, any of them. A number stands for an independent event of that chance."""

    parts: Sequence["Formula | Link | float"]
    is_union: bool = False

    def chance_with_repeats(self) -> float | None:
        """Its probability if its distinct links are independent, or ``None`` if it repeats no predicted link."""
        links = [link for link in self._links() if not link.known]
        counts = Counter(link[:3] for link in links)
        repeated = {link[:3]: link.score for link in reversed(links) if counts[link[:3]] > 1}
        if not repeated:
            return None
        total = 0.0
        for values in product((False, True), repeat=len(repeated)):
            weight = math.prod(p if holds else 1 - p for p, holds in zip(repeated.values(), values, strict=True))
            total += weight * self._chance(dict(zip(repeated, values, strict=True)))
        return total

    def _links(self) -> Iterator[Link]:
        for part in self.parts:
            if isinstance(part, Formula):
                yield from part._links()
            elif isinstance(part, Link):
                yield part

    def _chance(self, fixed: dict[tuple[int, int, int], bool]) -> float:
        chances = []
        for part in self.parts:
            if isinstance(part, Formula):
                chances.append(part._chance(fixed))
            else:
                chances.append(float(fixed.get(part[:3], part.score)) if isinstance(part, Link) else part)
        return 1 - math.prod(1 - chance for chance in chances) if self.is_union else math.prod(chances)
