"""The benchmarks' logic. No time is asserted."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import ROOT, docs, evidence, gpu_report, record, run
from benchmarks.cpu import Cpu
from benchmarks.gpu_report import Part
from benchmarks.workloads import layers
from ndpool.engine.cuda import plan
from tests.support.emulator.backend import TINY_DEVICE, EmulatedBackend


class QuickCpu(Cpu):
    workers = 2

    def side_by_side(self, functions, bandwidth):
        return [2.0 for function in functions if function() is not None], bandwidth

    def bandwidth(self):
        return 1000.0


@pytest.mark.slow
def test_a_run_checks_every_peer_and_writes_the_record(tmp_path):
    chosen = layers("cpu", ["float32"], ["tiny-yolo", "resnet-head", "inception"], batch=1)
    assert run.run(QuickCpu, chosen, tmp_path, "abc") == 0
    (saved,) = (json.loads(path.read_text()) for path in tmp_path.iterdir())
    assert (saved["kind"], saved["commit"], len(saved["rows"])) == ("cpu", "abc", 12)
    assert not any("peers_that_differ" in row for row in saved["rows"])
    assert saved["rows"][0] == {
        "case": "tiny-yolo",
        "pass": "forward",
        "dtype": "float32",
        "layout": "channels_first",
        "strategy": "rows",
        "us": 2.0,
        "floor_us": round(2 * 512 * 13 * 13 * 4 / 1000, 1),
        "peers_us": {"torch": 2.0, "onnxruntime": 2.0},
    }
    record.chart(saved, tmp_path / "chart.png")
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


class WrongCpu(QuickCpu):
    def adopt(self, result):
        return result + 1


@pytest.mark.slow
def test_a_wrong_result_is_not_timed(tmp_path, capsys):
    assert run.run(WrongCpu, layers("cpu", ["float32"], ["resnet-head"], batch=1), tmp_path, "") == 4
    assert "differs from the numpy backend" in capsys.readouterr().err


def test_a_failing_part_of_the_gpu_report_does_not_stop_the_others(tmp_path):
    def python(code):
        return [sys.executable, "-c", code]

    parts = [
        Part("fails", python("raise SystemExit(3)"), 60),
        Part("hangs", python("import time; time.sleep(600)"), 0.2),
        Part("absent", None, 60),
        Part("works", python("import ndpool; print('hello')"), 60),
    ]
    assert not gpu_report.report(parts, tmp_path)
    verdicts = [line.split(" (")[0] for line in (tmp_path / "summary.txt").read_text().splitlines()]
    assert verdicts == [
        "fails: FAILED with status 3",
        "hangs: FAILED: stopped after 0.2 s",
        "absent: skipped: its tool is not installed",
        "works: passed",
    ]
    assert (tmp_path / "works.log").read_text() == "hello\n"
    assert gpu_report.report(parts[2:], tmp_path)


@pytest.mark.slow
def test_the_gpu_report_fits_in_eight_minutes_and_fails_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    tests, benchmark, *_ = parts = gpu_report.parts(tmp_path, [])
    assert sum(part.seconds for part in parts) < 8 * 60
    assert not gpu_report.report(
        [tests._replace(command=[*tests.command, "-x", "tests/engine/cuda/test_gpu.py"]), benchmark], tmp_path
    )
    assert all("finds no GPU" in (tmp_path / f"{name}.log").read_text() for name in ("tests", "benchmark"))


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
