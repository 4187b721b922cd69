import resource
import signal
from pathlib import Path

import pytest
import torch

from torch_kgcr import InputError, evaluate_links, load_model, read_graph, save_model, storage
from torch_kgcr.nn import ComplEx


def test_a_model_keeps_its_scores_record_and_calibration(model, model_file, umls):
    loaded = load_model(model_file)
    assert evaluate_links(loaded, umls) == evaluate_links(model, umls)
    assert (loaded.record.recipe, loaded.record.history) == (model.record.recipe, model.record.history)
    assert torch.equal(loaded.record.calibration["weight"], model.record.calibration["weight"])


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


def test_a_file_of_format_1_opens():
    """Every entity coordinate in it is 0.5 + 0.5i, and every relation coordinate 2 + 2i."""
    model = load_model(Path(__file__).with_name("format-1.safetensors"))
    assert model(*torch.tensor([[0], [1], [7]])).item() == 2 * 0.5 * 2
    assert (model.record.entities[7], model.record.links.shape, len(model.record.history)) == ("e7", (3, 14), 2)
    assert model.record.calibration["weight"].shape == (4, 12) and model.record.solvers == {"cqd": {"beam": 3}}
