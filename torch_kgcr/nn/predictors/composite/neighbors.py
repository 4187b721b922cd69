"""The nearest entities of a head, and their inner products."""

import torch
from torch import Tensor

from torch_kgcr.compiled import arrays, can_compile, in_threads
from torch_kgcr.graph.sparse import best_first, expand, first_of_run, places, run_starts
from torch_kgcr.nn.predictors.composite.profiles import UNIT, Profiles

MOST_MEMBERS = 1024  # Of a feature that more entities have, evenly spaced ones are met.
_SLAB = 128  # The features in one matmul.


def nearest(profiles: Profiles, heads: Tensor, size: int) -> Tensor:
    """``[B, size]``: the entities within two links of each head that have the highest cosine, padded with -1.

    The product in that cosine leaves out the relations, and is sampled at hubs. Ties go to the lower id.
    """
    nodes, out = len(profiles.square), heads.new_full((len(heads), size), -1)
    if can_compile(heads):
        from torch_kgcr.nn.predictors.composite import kernels  # numba takes a second to load.

        found, own, *rest = arrays(out, heads, *profiles)
        in_threads(lambda part: kernels.nearest(found[part], own[part], tuple(rest), MOST_MEMBERS), len(heads), 64)
        return out.sort(descending=True).values
    row, feature = profiles.features_of(heads)
    first, count = profiles.member_starts[feature], profiles.member_starts.diff()[feature]
    stride = (count + MOST_MEMBERS - 1).floor_divide_(MOST_MEMBERS).clamp(min=1)
    skipped = heads[row] % stride
    entry, step = expand(torch.zeros_like(count), (count - skipped + stride - 1) // stride)
    other = profiles.members[(first + skipped)[entry] + step * stride[entry]]
    cells, slot = (row[entry] * nodes + other).unique(return_inverse=True)
    product = torch.zeros_like(cells).index_add_(0, slot, profiles.weight[feature].long()[entry])
    row, other = cells // nodes, cells % nodes
    cosine = (product * profiles.shortness[other]).where(other != heads[row], -1)
    order = best_first(row, cosine)
    spare = out.new_full((len(heads), size + 1), -1)
    spare[row, places(row).clamp(max=size)] = other[order].where(cosine[order] >= 0, -1)
    return spare[:, :size].sort(descending=True).values


def gram(profiles: Profiles, groups: Tensor) -> Tensor:
    """``[B, K, K]``: the inner products within each of ``[B, K]`` groups of entities, in which -1 is no entity.

    Only the entries below the diagonal are valid.
    """
    size, out = groups.shape[1], torch.zeros(*groups.shape, groups.shape[1], dtype=torch.float32, device=groups.device)
    if can_compile(groups):
        from torch_kgcr.nn.predictors.composite import kernels  # numba takes a second to load.

        products, own, *rest = arrays(out, groups, *profiles)
        in_threads(lambda part: kernels.gram(products[part], own[part], tuple(rest)), len(groups), 4)
        return out.div_(UNIT)
    # The features of a group are numbered, and cut into slabs. A slab is a dense matrix of entities by features.
    spot, feature = profiles.features_of(groups.flatten())
    keys, order = (spot // size * len(profiles.weight) + feature).sort()
    spot, feature = spot[order], feature[order]
    number = run_starts(keys).cumsum(0)
    column = (number - number[first_of_run(spot // size)]) % _SLAB
    slab = (run_starts(keys) & (column == 0)).cumsum(0) - 1
    has = out.new_zeros(int(slab[-1]) + 1 if len(slab) else 0, size, _SLAB)
    has[slab, spot % size, column] = has.new_ones(())
    weight = has.new_zeros(len(has), 1, _SLAB)
    weight[slab, torch.zeros_like(slab), column] = profiles.weight[feature].float()
    group = slab.new_zeros(len(has)).scatter_(0, slab, spot // size)
    return out.index_add_(0, group, (has * weight) @ has.mT).div_(UNIT)
