import errno
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from torch_kgcr import InputError, evaluate_links, load_model, read_graph, read_queries, save_model, workflows
from torch_kgcr.atomic import atomic, reserved
from torch_kgcr.cli import main
from torch_kgcr.errors import PartialModelWarning
from torch_kgcr.report import Report, write_report
from torch_kgcr.report.predictions import Predictions
from torch_kgcr.training import Trainer

QUICK = {"recipe": "n3", "epochs": 2, "hidden_channels": 4, "batch_size": 3000}


def fail_in(stage, monkeypatch):
    epoch = Trainer.epoch

    def fail(*arguments):
        if stage == "training" and arguments[1] == 0:
            return epoch(*arguments)
        raise KeyboardInterrupt if stage == "training" else MemoryError

    monkeypatch.setattr(*((Trainer, "epoch") if stage == "training" else ("torch_kgcr.training.calibrate",)), fail)


@pytest.mark.parametrize("stage", ["training", "calibration"])
def test_a_train_that_stops_leaves_the_finished_model_whole(stage, umls, tmp_path, monkeypatch):
    path = tmp_path / "m"
    workflows.train(umls, path, **QUICK)
    finished = path.read_bytes()
    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, MemoryError)):
        fail_in(stage, patch)
        workflows.train(umls, path, seed=1, **QUICK)
    assert path.read_bytes() == finished
    with pytest.warns(PartialModelWarning):
        assert load_model(tmp_path / "m.partial").record.interrupted
    workflows.train(umls, path, seed=1, **QUICK)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() != finished


@pytest.mark.filterwarnings("ignore::torch_kgcr.errors.PartialModelWarning")
def test_a_partial_model_says_so_wherever_it_is_used(umls, tmp_path, monkeypatch):
    fail_in("training", monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        workflows.train(umls, tmp_path / "m", **QUICK)
    for command, *options in (
        ["ask", "SELECT ?x { :virus :causes ?x }"],
        ["evaluate", "--types", "1p", "--pairs", "5", "--out", str(tmp_path / "report")],
        ["explain", "--head", "virus", "--relation", "location_of"],
    ):
        result = CliRunner().invoke(main, [command, "umls", *options, "--model", str(tmp_path / "m"), "--json"])
        assert result.stderr.count("cut short after 1 of 2 epochs") == 1 and '"partial": true' in result.stdout
    assert "The model is partial" in (tmp_path / "report/report.html").read_text()
    model = load_model(tmp_path / "m")
    with pytest.warns(PartialModelWarning):
        evaluate_links(model, umls)


def test_run_does_not_replace_another_graphs_model_unasked(umls, tmp_path, monkeypatch):
    monkeypatch.setattr("torch_kgcr.report.page._figures", lambda report: {})
    monkeypatch.setattr("torch_kgcr.report.page.write_report", lambda folder, report: folder)
    path, small = tmp_path / "model.safetensors", QUICK | {"types": ["1p"], "pairs": 2}
    workflows.train("kinships", path, **QUICK)
    before = path.read_bytes()
    with pytest.raises(InputError, match="another graph.*--overwrite"):
        workflows.run(umls, tmp_path, **small)
    assert path.read_bytes() == before
    workflows.run(umls, tmp_path, overwrite=True, **small)
    assert workflows.run(umls, tmp_path, **small).model.record.entities == load_model(path).record.entities


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_commands_with_one_out_one_is_refused_and_one_is_whole(overwrite, umls, tmp_path):
    def generate(seed):
        try:
            return workflows.generate(umls, tmp_path / "b", types=["2p"], pairs=5, seed=seed, overwrite=overwrite)
        except InputError as error:
            assert "another command is writing" in str(error) or "exists already" in str(error)
            return None

    with ThreadPoolExecutor(2) as pool:
        done = [list(result.report.audit.queries) for result in pool.map(generate, (0, 1)) if result]
    assert list(read_queries(tmp_path / "b", read_graph(tmp_path / "b"))) in done and (overwrite or len(done) == 1)
    assert list(tmp_path.iterdir()) == [tmp_path / "b"]


def without_flock(code, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_written_to_even_after_a_kill(code, model, tmp_path, monkeypatch):
    without_flock(code, monkeypatch)
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as dead:
        (tmp_path / ".m.writer").write_text(f"{dead.pid}\n{socket.gethostname()}\n")
    with reserved(tmp_path / "m", wait=False):
        save_model(model, tmp_path / "m")
    assert list(tmp_path.iterdir()) == [tmp_path / "m"]
    assert load_model(tmp_path / "m").node_emb.weight.equal(model.node_emb.weight)


@pytest.mark.parametrize("has_flock", [True, False])
def test_writers_of_one_path_take_turns(has_flock, tmp_path, monkeypatch):
    if not has_flock:
        without_flock(errno.ENOLCK, monkeypatch)

    def write(letter):
        for _ in range(15):
            with atomic(tmp_path / "folder") as scratch:
                scratch.mkdir()
                for name in "xyz":
                    (scratch / name).write_text(letter)
                    threading.Event().wait(0.001)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, "ab"))
        with reserved(tmp_path / "folder"), pytest.raises(InputError, match="another command"):
            pool.submit(reserved(tmp_path / "folder", wait=False).__enter__).result()
    assert [path.read_text() for path in (tmp_path / "folder").iterdir()] in (["a"] * 3, ["b"] * 3)


@pytest.mark.parametrize("has_checksums", [True, False])
def test_a_reviewers_column_in_a_report_is_not_replaced_or_deleted(has_checksums, umls, tmp_path, monkeypatch):
    monkeypatch.setattr("torch_kgcr.report.page._figures", lambda report: {})
    link = {"head": "virus", "relation": "isa", "tail": "bird", "score": 0.5, "reasons": [], "more_reasons": 0}
    report = Report("umls", umls, predictions=Predictions(umls, [link], np.array([0]), np.array([0.5]), 0.1, True))
    path, listing = tmp_path / "predictions.csv", tmp_path / ".report-files"
    for _ in range(2):  # An untouched report is replaced.
        write_report(tmp_path, report)
        if not has_checksums:  # As 0.2.0 wrote it.
            listing.write_text("\n".join(listing.read_text().split()[1::2]))
    pd.read_csv(path).assign(correct="no").to_csv(path, index=False)
    os.utime(path, (0, path.stat().st_mtime + 60))
    for other in (report, Report("no predictions", umls)):
        with pytest.raises(InputError, match="someone has changed .*predictions.csv.*rename"):
            write_report(tmp_path, other)
    path.rename(tmp_path / "reviewed.csv")
    write_report(tmp_path, report)
    assert pd.read_csv(tmp_path / "reviewed.csv")["correct"].tolist() == ["no"]


def test_a_report_that_stopped_halfway_is_replaced(umls, tmp_path, monkeypatch):
    write_report(tmp_path, Report("first", umls))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("pathlib.Path.write_bytes", Mock(side_effect=KeyboardInterrupt))
        write_report(tmp_path, Report("second", umls))
    assert "third" in write_report(tmp_path, Report("third", umls)).read_text()
