import pytest
from oracles import links_of

from torch_kgcr import InputError, evaluate_links, read_graph
from torch_kgcr.nn import CompilE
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


@pytest.fixture(scope="module")
def named(umls):
    from pykeen.triples import TriplesFactory

    return TriplesFactory.from_labeled_triples(umls.to_frame().query("split == 'train'").to_numpy(str)[:, :3])


def trained(factory, regularizer, **options):
    from pykeen import models

    model = models.DistMult(
        triples_factory=factory, embedding_dim=16, random_seed=0
    )  # It has a regulariser of its own.
    loop = with_regularizer(regularizer)(model=model, triples_factory=factory, optimizer_kwargs={"lr": 0.1})
    loop.train(factory, num_epochs=3, batch_size=1024, use_tqdm=False, **options)
    return model


def test_sub_batches_train_and_sorted_ids_are_told_from_ours(named, umls):
    model = trained(named, CompilE(umls.sort_names().train), sub_batch_size=256)
    assert evaluate_links(model, umls.sort_names())["mrr"] > 0.2  # Chance is about 0.05.
    with pytest.raises(InputError, match="PyKEEN numbers names in sorted order"):
        evaluate_links(model, umls)
    with pytest.raises(InputError, match="other ids than PyKEEN's"):
        trained(named, CompilE(umls.train))


def test_the_regularisers_gradient_reaches_the_step(named):
    def shrink(model, *_):
        return 100 * model.relation_representations[0](indices=None)[:, 0].square().sum()

    plain, shrunk = (
        trained(named, term).relation_representations[0](indices=None)[:, 0].norm() for term in (lambda *_: 0.0, shrink)
    )
    assert shrunk < plain / 3
