from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F

from torch_kgcr import InputError, TripleIndex, evaluate_links, load_model, memory_budget, save_model, train
from torch_kgcr.nn import N3
from torch_kgcr.training import Recipe, make_recipe, tune_recipe
from torch_kgcr.training.batches import Batches
from torch_kgcr.training.loop import Trainer
from torch_kgcr.training.recipes import ARCHITECTURES, RECIPES

QUICK = {"hidden_channels": 8, "epochs": 3, "batch_size": 1500}


def same(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))


@pytest.mark.parametrize(("negatives", "budget"), [(0, "1GB"), (0, "50KB"), (5000, "1GB")])
def test_steps_equal_plain_cross_entropy_with_torchs_adagrad(negatives, budget, umls, device):
    """So many negatives cover every entity, and sampled training must then be exact."""
    trainer = Trainer(
        umls.to(device), Recipe(hidden_channels=4, n3=0.1, init_scale=0.5, negatives=negatives, tails_per_row=4)
    )
    plain = deepcopy(trainer.best)
    optimizer = torch.optim.Adagrad(plain.parameters(), lr=0.1)
    for links in trainer.batches.shuffle()[:3]:
        head, rel, tail = trainer.batches.facts(links)
        expected = F.cross_entropy(plain.score_tails(head, rel), tail) + N3(0.1)(plain, head, rel, tail)
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        with memory_budget(budget):
            torch.testing.assert_close(
                trainer.objective.backward(trainer.model, head, rel, tail, 1.0), expected.detach()
            )
        trainer.optimizer.step()
    torch.testing.assert_close(trainer.model.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)


def test_bfloat16_matmuls_give_nearly_the_same_loss(umls):
    trainer = Trainer(umls, Recipe(hidden_channels=8, init_scale=0.5, compile=1.0))
    facts, losses = trainer.batches.facts(torch.arange(50)), []
    for trainer.objective.use_bfloat16 in (False, True):
        torch.manual_seed(0)
        losses.append(trainer.objective.backward(trainer.model, *facts, 1.0).item())
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.01)


def test_an_epoch_has_every_fact_once(umls):
    batches = Batches(TripleIndex(umls.train), 100, 8).shuffle()
    assert torch.equal(torch.cat(batches).sort().values, torch.arange(2 * umls.train.num_edges))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_architecture_learns_and_is_saved(architecture, umls, tmp_path, device):
    kg = umls.to(device)
    model = train(kg, architecture=architecture, hidden_channels=16, epochs=2, batch_size=300, lr=0.3, max_facts=8)
    save_model(model, tmp_path / "m")
    assert evaluate_links(load_model(tmp_path / "m", device), kg) == pytest.approx(evaluate_links(model, kg))
    assert evaluate_links(model, kg)["mrr"] > 0.4  # Chance is about 0.05.


def test_the_best_validation_epoch_is_returned(umls):
    model = train(umls, "plain", hidden_channels=64, epochs=30, batch_size=2000, lr=1.0, patience=2)
    scores = [row["val_mrr"] for row in model.record.history]
    assert evaluate_links(model, umls, "val")["mrr"] == max(scores) == scores[-3]


def test_an_interrupted_run_keeps_its_best_and_resumes_to_the_same_result(umls, tmp_path, monkeypatch):
    settings = QUICK | {"epochs": 4, "dropout": 0.1, "negatives": 20}
    whole, epoch = train(umls, **settings), Trainer.epoch

    def interrupt(self, number):
        loss = epoch(self, number)
        if number == 2:
            raise KeyboardInterrupt
        return loss

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "epoch", interrupt)
        stopped = train(umls, checkpoint=tmp_path / "c", **settings)
    assert stopped.record.interrupted and stopped.record.history == whole.record.history[:2]
    assert evaluate_links(stopped, umls, "val")["mrr"] == max(row["val_mrr"] for row in stopped.record.history)
    assert same(train(umls, checkpoint=tmp_path / "c", **settings), whole)
    assert not same(train(umls, checkpoint=tmp_path / "c", seed=1, **settings), whole)


def test_held_out_links_never_reach_the_weights(umls):
    swapped = deepcopy(umls)
    swapped.val, swapped.test = umls.test, umls.val
    assert same(*(train(kg, "compile-n", **QUICK | {"epochs": 1}) for kg in (umls, swapped)))


def test_recipes_have_the_regularisers_that_they_name(umls):
    found = {
        name: [key for key in ("n3", "dura", "compile") if getattr(make_recipe(name, umls), key)] for name in RECIPES
    }
    assert found == {
        "default": ["n3", "compile"],
        "plain": [],
        "n3": ["n3"],
        "dura": ["dura"],
        "compile-n": ["n3", "compile"],
        "compile-d": ["dura", "compile"],
    }
    assert {variant.n3 for variant in make_recipe("default", umls, n3=0.5).variants()} == {0.5}
    with pytest.raises(InputError, match="needs a factorisation model"):
        make_recipe("n3", umls, architecture="rotate")
    with pytest.raises(InputError, match="did you mean 'epochs'"):
        make_recipe("n3", umls, epoch=3)


def test_tuning_improves_on_a_poor_start(umls):
    start = make_recipe("n3", umls, lr=0.02, **QUICK)
    before, after = (
        evaluate_links(train(umls, recipe), umls, "val")["mrr"] for recipe in (start, tune_recipe(umls, start, 3))
    )
    assert after > before
