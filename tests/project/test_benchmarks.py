"""The benchmarks' logic. No time is asserted."""

import json
import os
from concurrent.futures import BrokenExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import ROOT, cliffs, docs, evidence, filters, record, run, staged
from benchmarks.cpu import Cpu
from benchmarks.workers import Workers
from benchmarks.workloads import layers
from ndpool.engine.cuda import plan
from tests.support.emulator.backend import TINY_DEVICE, EmulatedBackend


class QuickCpu(Cpu):
    workers = 2

    def side_by_side(self, functions):
        return [2.0 for function in functions if function() is not None], 1000.0


def journal_of(machine, names, out, resume=False):
    return staged.Journal(run.suite(machine, layers("cpu", ["float32"], names, batch=1)), out, "abc", resume)


@pytest.mark.slow
def test_a_run_checks_every_peer_and_writes_the_record(tmp_path):
    assert journal_of(QuickCpu, ["tiny-yolo", "resnet-head", "inception"], tmp_path).fill("all") == 0
    (saved,) = (json.loads(path.read_text()) for path in tmp_path.iterdir())
    assert (saved["kind"], saved["commit"], len(saved["rows"]), saved["missing"]) == ("cpu", "abc", 12, {"all": []})
    assert not any("peers_that_differ" in row for row in saved["rows"])
    assert saved["rows"][0] == {
        "case": "tiny-yolo",
        "pass": "forward",
        "dtype": "float32",
        "layout": "channels_first",
        "batch": 1,
        "strategy": "rows",
        "us": 2.0,
        "floor_us": round(2 * 512 * 13 * 13 * 4 / 1000, 1),
        "peers_us": {"torch": 2.0, "onnxruntime": 2.0},
    }
    record.chart(saved, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


class WrongCpu(QuickCpu):
    workers = 1

    def adopt(self, result):
        return np.asarray(result) + 1


@pytest.mark.slow
def test_a_wrong_result_is_not_timed(tmp_path, capsys):
    journal = journal_of(WrongCpu, ["resnet-head"], tmp_path)
    assert (journal.fill("all"), len(journal.result["missing"]["all"]), journal.result["rows"]) == (4, 4, [])
    assert "differs from the numpy backend" in capsys.readouterr().err


def test_a_worker_that_dies_is_replaced():
    with closing(Workers(1)) as workers:
        workers.assign(None, ["a"])
        with pytest.raises(BrokenExecutor):
            workers.call("a", os._exit, 1)
        assert workers.call("a", abs, -2) == 2


def test_a_later_stage_never_replaces_a_record(tmp_path):
    suite = run.suite(QuickCpu, layers("cpu", ["float32"], ["vgg"]))
    suite = suite._replace(stages=suite.stages | {"later": None})
    path, options = staged.Journal(suite, tmp_path, "").path, ["--stage", "later", "--out", str(tmp_path)]
    assert staged.run(suite, staged.parser_for("").parse_args(options), None), "its rows are all left"
    path.write_text('{"source": "other"}')
    with pytest.raises(SystemExit, match="no first stage"):
        staged.run(suite, staged.parser_for("").parse_args(options), None)
    assert path.read_text() == '{"source": "other"}'


def test_a_record_of_other_code_is_not_resumed(tmp_path):
    journal = journal_of(QuickCpu, ["vgg"], tmp_path)
    for source, kept in [(journal.result["source"], "old"), ("other", "abc")]:
        record.save(journal.result | {"commit": "old", "source": source}, journal.path)
        assert journal_of(QuickCpu, ["vgg"], tmp_path, resume=True).result["commit"] == kept


@pytest.mark.slow
def test_the_filters_check_and_time_each_kind_of_peer(monkeypatch):
    monkeypatch.setattr(filters, "interleaved", lambda runs: [1.0] * len(runs))
    small = {filters.GREY: (30, 40), filters.RGB: (20, 30, 3), filters.VOLUME: (8, 10, 12), filters.SERIES: (600,)}
    chosen = [work for work in filters.workload() if work.window in (2, 3, 100, 101) and work.dtype != "uint16"]
    rows = [filters.measure(w._replace(shape=small[w.shape])) for w in chosen if w.window < small[w.shape][0] // 2]
    assert {peer for row in rows for peer in row["peers_us"]} == {"bottleneck", "opencv", "scikit-image", "scipy"}
    assert f"| all | {len(rows)} |" in filters.tables({"rows": rows})[0]


@pytest.mark.slow
@pytest.mark.linux  # tinybrain has no wheels elsewhere
def test_the_statistics_labelled_arrays_and_regions_check_what_they_time(monkeypatch):
    from benchmarks import cpu, labelled, regions, statistics

    for module in (cpu, statistics):
        monkeypatch.setattr(module, "interleaved", lambda runs: [1.0] * len(runs))
    monkeypatch.setenv("NDPOOL_BACKEND", "numpy")  # which spares the compiles
    rows = [statistics.measure(race) for race in statistics.races(scale=50)]
    assert "| moving medians | 12 | Bottleneck |" in statistics.tables({"rows": rows})[0]
    assert len(list(labelled.rows(scale=16))) == 9
    assert regions.measure(regions.Head((2, 3, 20, 30), 9, 0, True), 2)[2] == "1.0x"


@pytest.mark.slow
def test_the_cliff_finder_checks_what_it_times():
    rows = cliffs.find(0, 6, 2**12)
    assert ["tenfold_copies" in row for row in rows] == [True] + [False] * 5
    assert max(rows, key=lambda row: row["copies"])["call"] in cliffs.tables({"rows": rows})[1].splitlines()[2]
    assert all(row["agrees"] for row in rows)
    with pytest.raises(AssertionError):
        cliffs.check("a call", np.float32([1.0001]), np.float32([1]))


def test_the_cliff_finder_counts_a_result_that_differs_and_goes_on(monkeypatch, capsys):
    monkeypatch.setattr(cliffs, "check", lambda call, *_: np.testing.assert_equal(0, 1, str(call)))
    rows = cliffs.find(0, 2, 2**8)
    assert "2 of 2" in cliffs.tables({"rows": rows})[0].splitlines()[-1]
    assert rows[1]["call"] in capsys.readouterr().err


@pytest.mark.nvrtc
@pytest.mark.emulated
def test_evidence_for_a_layer():
    forward, _ = evidence.lines(layers("gpu", ["float32"], ["densenet"])[0])
    found = dict(zip(evidence.COLUMNS, forward[2:], strict=True))
    assert (found["kernel"], found["local"], found["load"]) == ("rows_forward / direct_forward", "0 / 0", "16 / 4")
    assert float(found["traffic"].split()[0]) == pytest.approx(1, abs=0.05)


@pytest.mark.nvrtc
@pytest.mark.emulated
def test_a_tuning_race_on_the_emulator(monkeypatch):
    from benchmarks import tune

    layer, rng = layers("gpu", ["float32"], ["tiny-yolo"])[0]._replace(shape=(1, 4, 13, 13)), np.random.default_rng(0)
    gpu = SimpleNamespace(
        random=lambda shape, dtype: rng.random(shape, dtype), microseconds=lambda run, **_: run() or 1
    )
    backend = EmulatedBackend("cuda", plan.Planner(plan.DIRECT), TINY_DEVICE)
    monkeypatch.setattr(tune, "launch", SimpleNamespace(DIRECT=backend, TUNED=backend))
    monkeypatch.setattr(tune, "cupy", np)
    for task in layer.cuda_tasks.values():
        assert [entry["right"] for entry in tune.race(gpu, layer, task, tune.contenders(task, TINY_DEVICE)[:1])] == [
            True
        ]


def test_the_docs_quote_every_committed_record_and_quote_it_right():
    pages = [page.read_text(encoding="utf-8") for page in docs.PAGES]
    assert pages == list(map(docs.updated, pages))
    assert [path.name for path in ROOT.glob("benchmarks/results/*") if f"<!-- {path.name}" not in "".join(pages)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ResNet-18", "Inception-v3", "PoolFormer-S12", "YOLOv5s backbone", "3-D U-Net"])
def test_a_network_gives_the_same_result_with_either_drop_in(name):
    import torch

    from benchmarks import drop_in, networks

    build, shape = networks.NETWORKS[name]
    row = drop_in.compared(build().eval(), torch.randn(1, *shape[1:]), "inference", 1, 0)
    calls = {"ResNet-18": 2, "Inception-v3": 14, "PoolFormer-S12": 13}.get(name, 3)
    assert row["served"] + row["handed_back"] == calls
