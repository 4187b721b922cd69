import pickle
from copy import deepcopy
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau

from torch_kgcr import InputError, TripleIndex, evaluate_links, load_model, memory_budget, read_graph, save_model, train
from torch_kgcr.nn import N3
from torch_kgcr.training import Recipe, Trainer, make_recipe, tune_recipe
from torch_kgcr.training.batches import Batches
from torch_kgcr.training.cross_entropy import cross_entropy
from torch_kgcr.training.links import LinkTask
from torch_kgcr.training.presets import RECIPES

QUICK = {"hidden_channels": 8, "epochs": 3, "batch_size": 1500}


def same(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))


@pytest.mark.parametrize(("negatives", "budget"), [(0, "1GB"), (0, "50KB"), (5000, "1GB")])
def test_steps_equal_plain_cross_entropy_with_torchs_adagrad(negatives, budget, umls, device):
    """So many negatives cover every entity, and sampled training must then be exact."""
    kg = umls.to(device)
    recipe = Recipe(
        hidden_channels=4, n3=0.1, init_scale=0.5, negatives=negatives, tails_per_row=4, relation_weight=0.3
    )
    task = LinkTask(recipe.build(kg.train), kg, recipe)
    plain, batches = deepcopy(task.module), task.batches(0)[:3]
    optimizer, losses = torch.optim.Adagrad(plain.parameters(), lr=0.1), []
    for head, rel, tail in map(task.facts.facts, batches):
        relations = plain(head[:, None], torch.arange(92, device=device)[None], tail[:, None])
        loss = F.cross_entropy(plain.score_tails(head, rel), tail) + N3(0.1)(plain, head, rel, tail)
        losses.append(loss + 0.3 * F.cross_entropy(relations, rel))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    task.batches = lambda epoch: batches
    with memory_budget(budget):
        assert Trainer(task, recipe.schedule).epoch(0) == pytest.approx(torch.stack(losses).mean().item(), rel=1e-5)
    torch.testing.assert_close(task.module.state_dict(), plain.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("negatives", [0, 20])
def test_bfloat16_matmuls_have_round_shapes_and_give_nearly_the_same_loss(negatives, umls):
    recipe, losses = Recipe(hidden_channels=8, init_scale=0.5, negatives=negatives), []
    task = LinkTask(recipe.build(umls.train), umls, recipe)
    for task.use_bfloat16 in (False, True):
        torch.manual_seed(0)
        with patch("torch_kgcr.training.links.cross_entropy", wraps=cross_entropy) as called:
            loss = sum(task.losses(torch.arange(50)))
        loss.backward()
        losses.append(loss.item())
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.01)
    assert called.call_args.args[0].shape == (32, 128 if negatives else 135)
    assert task.module.node_emb.weight.grad.isfinite().all()


def test_cross_entropy_has_a_right_gradient_and_refuses_a_second():
    scores = torch.randn(3, 5, dtype=torch.float64, requires_grad=True)
    targets = torch.tensor([0, 0, 0, 2]), torch.tensor([1, 1, 4, 0]), torch.rand(4, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda scores: -3 * cross_entropy(scores, *targets), scores)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(cross_entropy(scores, *targets), scores, create_graph=True)


def test_an_epoch_has_every_fact_once(umls):
    batches = Batches(TripleIndex(umls.train), 100, 8).shuffle()
    assert torch.equal(torch.cat(batches).sort().values, torch.arange(2 * umls.train.num_edges))


@pytest.mark.parametrize("architecture", ["complex", "distmult", "cp", "transe", "rotate", "cible"])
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
    settings = QUICK | {"epochs": 4, "dropout": 0.1, "negatives": 20, "fusion": False}
    whole, epoch = train(umls, **settings), Trainer.epoch

    def interrupt(self, number):
        loss = epoch(self, number)
        if number == 2:
            raise KeyboardInterrupt
        return loss

    with monkeypatch.context() as stopping:
        stopping.setattr(Trainer, "epoch", interrupt)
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
        "quick": [],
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


def test_a_preset_goes_by_its_name_and_never_by_a_graphs_size(umls):
    kinships = read_graph("kinships")
    assert make_recipe("compile-n", kinships).loss == make_recipe("compile-n-umls", umls).loss
    preset = make_recipe("compile-n-kinship", umls)
    assert (preset.n3, preset.compile, len(preset.modes)) == (0.05, 0.4, 6)


def test_a_recipes_settings_go_to_the_part_that_they_set():
    recipe = Recipe(hidden_channels=7, epochs=3, n3=0.5, modes="rt-hr")
    assert (recipe.model.hidden_channels, recipe.schedule.epochs, recipe.loss.n3, recipe.modes) == (
        7,
        3,
        0.5,
        ("rt-hr",),
    )
    assert Recipe(**recipe.settings()) == recipe == pickle.loads(pickle.dumps(recipe))
    assert replace(recipe, epochs=4) == recipe.changed(schedule=replace(recipe.schedule, epochs=4))


@pytest.mark.parametrize(
    "optimizer",
    ["adam", "SparseAdam", torch.optim.RMSprop, partial(torch.optim.LBFGS, max_iter=4, line_search_fn="strong_wolfe")],
)
def test_any_optimiser_learns_and_resumes_to_the_same_weights(optimizer, umls, tmp_path):
    settings = QUICK | {"optimizer": optimizer, "lr": 0.05, "init_scale": 0.3}
    whole = train(umls, "plain", **settings)
    assert whole.record.history[-1]["loss"] < 0.9 * whole.record.history[0]["loss"]
    train(umls, "plain", checkpoint=tmp_path / "c", **settings | {"epochs": 2})
    with patch.object(Trainer, "epoch", autospec=True, side_effect=Trainer.epoch) as epoch:
        assert same(train(umls, "plain", checkpoint=tmp_path / "c", **settings), whole)
    assert epoch.call_count == 1


def test_training_leaves_the_random_state_alone(umls):
    before = torch.get_rng_state()
    train(umls, **QUICK | {"epochs": 1, "max_length": 1})
    assert torch.equal(torch.get_rng_state(), before)


def trainer_of(kg, lr=0.1, dropout=0.0, **own):
    torch.manual_seed(0)
    recipe = Recipe(**QUICK)
    task = LinkTask(recipe.changed(dropout=dropout).build(kg.train), kg, recipe)
    return Trainer(task, replace(recipe.schedule, lr=lr), **own)


@pytest.mark.parametrize(
    "scheduler",
    [partial(OneCycleLR, max_lr=0.1, total_steps=30), partial(ReduceLROnPlateau, mode="max", patience=0, threshold=99)],
)
def test_a_scheduler_resumes_to_the_same_weights(scheduler, umls, tmp_path):
    whole, begun, resumed = (trainer_of(umls, optimizer=torch.optim.Adam, scheduler=scheduler) for _ in range(3))
    whole.run()
    begun.run(2, tmp_path / "checkpoint")
    with patch.object(resumed, "epoch", wraps=resumed.epoch) as epoch:
        resumed.run(3, tmp_path / "checkpoint")
    assert epoch.call_count == 1 and same(whole.module, resumed.module)
    assert whole.optimizer.param_groups[0]["lr"] < 0.1


@pytest.mark.parametrize("change", [{"lr": 0.5}, {"dropout": 0.5}])
def test_a_checkpoint_of_other_settings_is_not_resumed(change, umls, tmp_path):
    trainer_of(umls).run(1, tmp_path / "checkpoint")
    fresh, after = trainer_of(umls, **change), trainer_of(umls, **change)
    fresh.run(1)
    after.run(1, tmp_path / "checkpoint")
    assert same(fresh.module, after.module)


def test_settings_may_be_numpys_and_metrics_go_into_a_users_checkpoint(umls, tmp_path):
    model = train(umls, "n3", hidden_channels=np.int64(4), epochs=1, lr=np.float32(0.5))
    save_model(model, tmp_path / "model")
    assert load_model(tmp_path / "model").record.recipe.lr == 0.5
    torch.save(metrics := evaluate_links(model, umls), tmp_path / "metrics")
    assert torch.load(tmp_path / "metrics") == metrics
