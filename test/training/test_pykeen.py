import pytest
from oracles import links_of

from torch_kgcr import read_graph
from torch_kgcr.training.pykeen import with_regularizer


@pytest.mark.parametrize("inverses", [False, True])
@pytest.mark.parametrize("loop", ["sLCWA", "LCWA"])
def test_the_regulariser_sees_each_training_fact_in_our_ids(loop, inverses):
    from pykeen import datasets, models

    factory, seen = datasets.Nations(create_inverse_triples=inverses).training, set()

    def note(model, head_index, rel_type, tail_index):
        seen.update(zip(head_index.tolist(), rel_type.tolist(), tail_index.tolist(), strict=True))
        return 0.0

    model = models.DistMult(triples_factory=factory, embedding_dim=2, random_seed=0)
    with_regularizer(note, loop)(model=model, triples_factory=factory).train(
        factory, num_epochs=1, batch_size=256, use_tqdm=False
    )
    kg = read_graph(factory, split=False)
    links = links_of(kg.train)
    assert seen == links | {(t, r + kg.num_relations, h) for h, r, t in links if inverses}
