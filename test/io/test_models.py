import json
import resource
import shutil
import signal
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file, save_file

from torch_kgcr import (
    Entity,
    InputError,
    evaluate_links,
    evaluate_queries,
    load_model,
    read_graph,
    sample_queries,
    save_model,
    storage,
    train,
)
from torch_kgcr.migrations import _FORMAT_1_SETTINGS as FORMAT_1_SETTINGS
from torch_kgcr.nn import ComplEx, make_solver
from torch_kgcr.training import Trainer


def test_a_model_keeps_its_scores_record_and_calibration(model, model_file, umls):
    loaded = load_model(model_file)
    assert evaluate_links(loaded, umls) == evaluate_links(model, umls)
    assert (loaded.record.recipe, loaded.record.history) == (model.record.recipe, model.record.history)
    torch.testing.assert_close(loaded.fusion_state, model.fusion_state, atol=0, rtol=0)


def test_names_that_look_missing_survive(tmp_path):
    kg = read_graph([("NA", "r", "nan"), ("null", "r_inverse", "None")], split=False)
    save_model(ComplEx(4, 2, 2), tmp_path / "m", kg)
    record = load_model(tmp_path / "m").record
    assert (record.entities.names, record.relations.names) == (["NA", "nan", "null", "None"], ["r", "r_inverse"])


def test_a_graph_in_another_order_is_aligned_and_never_misread(model, umls):
    other = read_graph(umls.to_frame().iloc[::-1])
    with pytest.raises(InputError, match="align"):
        evaluate_links(model, other)
    assert evaluate_links(model, model.record.align(other)) == pytest.approx(evaluate_links(model, umls))


def test_a_full_disk_leaves_the_earlier_file_whole(model, tmp_path):
    path = tmp_path / "m"
    path.write_bytes(b"earlier")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot write"):
            save_model(model, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"earlier"]


def test_a_damaged_or_newer_file_is_refused(model, model_file, tmp_path, monkeypatch):
    (tmp_path / "cut").write_bytes(model_file.read_bytes()[:-5])
    with pytest.raises(InputError, match="truncated or not a torch-kgcr model"):
        load_model(tmp_path / "cut")
    with monkeypatch.context() as future:
        future.setattr(storage, "FORMAT_VERSION", storage.FORMAT_VERSION + 1)
        save_model(model, tmp_path / "new")
    with pytest.raises(InputError, match="upgrade torch-kgcr"):
        load_model(tmp_path / "new")


def zeroed(content, start):
    return content[:start] + bytes(4096) + content[start + 4096 :]


def test_a_file_is_refused_wherever_it_is_damaged(model_file, tmp_path, cli):
    content = model_file.read_bytes()
    changed_setting = content.replace(rb"\"epochs\": 4", rb"\"epochs\": 5")
    pages = (zeroed(content, start) for start in range(0, len(content) - 4096, 4096))
    for broken in (changed_setting, content.replace(b"sha256", b"sha257"), *pages):
        (tmp_path / "m").write_bytes(broken)
        with pytest.raises(InputError, match="is damaged"):
            load_model(tmp_path / "m")
    assert "restore it from a copy" in cli.error("predict", "umls", "--model", tmp_path / "m")


def as_format_2(source, target, change=lambda tensors, about: None):
    """Writes a model's file again without a checksum, after a change to its content."""
    tensors, about = load_file(source), storage.about(source)
    change(tensors, about)
    save_file(tensors, target, {"format": "torch-kgcr model", "format_version": "2", "about": json.dumps(about)})
    return target


@pytest.mark.parametrize("name", ["links", "names", "model.node_emb.weight"])
def test_a_zeroed_page_is_found_without_a_checksum_too(name, model_file, tmp_path):
    def zero(tensors, about):
        tensors[name].view(-1).view(torch.uint8)[100 : 100 + 4096] = 0

    with pytest.raises(InputError, match="is damaged"):
        load_model(as_format_2(model_file, tmp_path / "m", zero))


def test_a_rule_out_of_range_is_refused_before_it_is_followed(tmp_path):
    source = Path(__file__).with_name("format-2") / "fusion.safetensors"
    path = as_format_2(source, tmp_path / "m", lambda tensors, about: tensors["model.rules.paths.bodies"][0].fill_(99))
    with pytest.raises(InputError, match="a rule is out of range"):
        load_model(path)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs the list of mapped files")
def test_a_loaded_model_leaves_its_file_unmapped_so_that_windows_can_replace_it(model_file, tmp_path):
    path = shutil.copy(model_file, tmp_path / "m")
    loaded = load_model(path)
    assert loaded.fusion_state and str(path) not in Path("/proc/self/maps").read_text()


def test_a_file_of_format_1_opens():
    """Every entity coordinate in it is 0.5 + 0.5i, and every relation coordinate 2 + 2i."""
    model = load_model(Path(__file__).with_name("format-1.safetensors"))
    assert model(*torch.tensor([[0], [1], [7]])).item() == 2 * 0.5 * 2
    assert (model.record.entities[7], model.record.links.shape, len(model.record.history)) == ("e7", (3, 14), 2)
    assert model.fusion_state["first_stage.weight"].shape == (4, 12) and model.record.solvers == {"cqd": {"beam": 3}}


FORMAT_1 = Path(__file__).with_name("format-1")
EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text())


@pytest.mark.parametrize("architecture", ["complex", "distmult", "cp", "transe", "rotate", "cible"])
def test_format_1_gives_the_scores_that_it_gave_and_saves_again(architecture, tmp_path):
    kg, old = read_graph(FORMAT_1 / "benchmark"), load_model(FORMAT_1 / f"{architecture}.safetensors")
    save_model(old, tmp_path / "m")
    for model in (old, load_model(tmp_path / "m")):
        found = {
            "scores": model.score_tails(torch.tensor([0, 3]), torch.tensor([1, 2])),
            "solver": make_solver(None, model, kg.train)([Entity(0).follow(1)]),
        }
        torch.testing.assert_close(found, {name: torch.tensor(rows) for name, rows in EXPECTED[architecture].items()})


def test_a_model_and_a_benchmark_of_format_1_serve_the_commands(cli):
    folder, model = FORMAT_1 / "benchmark", FORMAT_1 / "complex.safetensors"
    assert {row["type"] for row in cli.json("evaluate", folder, "--model", model)["rows"]} == {"1p", "2p"}
    assert not cli.json("ask", folder, "SELECT ?x { :e0 :r1 ?x }", "--model", model)["answers"][-1]["known"]


def test_a_checkpoint_of_format_1_resumes_to_what_it_would_have(tmp_path):
    checkpoint = shutil.copy(FORMAT_1 / "n3.checkpoint", tmp_path)
    settings = {"hidden_channels": 2, "batch_size": 10, "average": 0.3, "init_scale": 0.5, "epochs": 4}
    with patch.object(Trainer, "epoch", autospec=True, side_effect=Trainer.epoch) as epoch:
        model = train(read_graph(FORMAT_1 / "benchmark"), "n3", checkpoint=checkpoint, **settings)
    assert epoch.call_count == 2
    assert model.record.history == [pytest.approx(row, rel=1e-4) for row in EXPECTED["resumed"]]


@pytest.mark.parametrize("name", ["cqd", "cqd-hybrid", "qto", "calibrated"])
def test_a_solver_is_saved_with_its_settings_links_and_all_that_it_fitted(name, model, umls, tmp_path, cli):
    settings = {"adapters": {"2p": torch.rand(2, 10)}} if name == "calibrated" else {}
    solver = make_solver(name, model, umls.observed("test"), beam=3, t_norm="min", **settings)
    queries = sample_queries(umls, ["2p", "2i"], 5)
    save_model(solver, tmp_path / "m")
    assert torch.equal(load_model(tmp_path / "m")(queries), solver(queries))
    result = cli.json("evaluate", "umls", "--model", tmp_path / "m", "--types", "2p,2i", "--pairs", 5)
    assert (result["solver"], result["rows"]) == (name, evaluate_queries(solver, queries, umls).rows())


def test_a_run_on_a_large_graph_goes_on_with_the_batches_that_it_began_with(tmp_path):
    kg, settings = read_graph(FORMAT_1 / "benchmark"), {"hidden_channels": 2, "alternatives": (), "max_length": 1}
    begun = train(kg, epochs=1, fusion=False, checkpoint=tmp_path / "c", **FORMAT_1_SETTINGS | settings)
    resumed = train(kg, epochs=2, checkpoint=tmp_path / "c", **settings)
    assert resumed.record.history[0] == begun.record.history[0] and resumed.record.recipe.batch_size == 500
