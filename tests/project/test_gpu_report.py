"""benchmarks/gpu_report.py, rehearsed without a GPU."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks import ROOT, gpu_report
from benchmarks.gpu_report import Part


def test_a_failing_part_does_not_stop_the_others(tmp_path):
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
        "hangs: UNFINISHED: stopped at its time limit",
        "absent: skipped: its tool is not installed",
        "works: passed",
    ]
    assert (tmp_path / "log.txt").read_text() == "== fails\n== hangs\n== works\nhello\n"
    assert gpu_report.report(parts[2:], tmp_path)


@pytest.mark.slow
def test_the_first_three_parts_fit_in_eight_minutes_and_fail_without_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    tests, benchmark, eager, *_ = gpu_report.parts(tmp_path)
    assert tests.seconds + benchmark.seconds + eager.seconds < 8 * 60
    assert not gpu_report.report(
        [tests._replace(command=[*tests.command, "-x", "tests/engine/cuda/test_gpu.py"]), benchmark], tmp_path
    )
    assert ["finds no GPU" in log for log in (tmp_path / "log.txt").read_text().split("== ndpool\n")] == [True, True]


def test_parts_that_the_time_left_out_are_named(tmp_path):
    assert not gpu_report.report([Part("late", ["true"], 60)], tmp_path, seconds=1)
    assert (tmp_path / "summary.txt").read_text() == "late: UNFINISHED: not started\n"


@pytest.mark.slow
@pytest.mark.emulated
@pytest.mark.nvrtc
def test_the_whole_report_cut_short_and_resumed(tmp_path):
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\necho "under $2"; shift 6; exec "$@"\n')
    sanitizer.chmod(0o755)

    def rehearse(name, *options, **environment):
        out = tmp_path / name
        command = [sys.executable, "-m", "tests.support.rehearsal", "benchmarks.gpu_report", "--out", out, *options]
        environment |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CUPY_CACHE_DIR": str(tmp_path / "cache")}
        done = subprocess.run(
            [*command, "--cases", "yolo-sppf"], cwd=ROOT, env=os.environ | environment, capture_output=True, text=True
        )
        records = {(result := json.loads(path.read_text()))["kind"]: result for path in out.glob("*.json")}
        return done, (out / "summary.txt").read_text().splitlines(), records

    done, summary, first = rehearse("first", REHEARSAL_ROWS="3")
    assert done.returncode == 1, done.stdout
    assert summary[0].startswith("tests: passed")
    assert summary[1:3] == ["ndpool: UNFINISHED: interrupted", "eager: UNFINISHED: not started"]
    assert summary[-3].startswith("missing from gpu, ndpool: 5 (yolo-sppf, training, float32, channels_last")
    assert done.stdout.splitlines()[-len(summary) :] == summary

    first["gpu"]["rows"][0]["us"] = 123.0  # which stays only if that row is not measured again
    (tmp_path / "first" / "pretend-gpu.json").write_text(json.dumps(first["gpu"]))
    done, summary, second = rehearse("second", "--resume", tmp_path / "first")
    assert [line.split(" (")[0] for line in summary] == [f"{p.name}: passed" for p in gpu_report.parts(tmp_path)], (
        done.stdout
    )
    assert done.returncode == 0
    log = (tmp_path / "second" / "log.txt").read_text()
    assert " passed" not in log.split("== ndpool")[0]
    assert "== racecheck\nunder racecheck" in log
    assert rehearse("third", "--resume", tmp_path / "second", "--parts", "memcheck")[1][0].startswith(
        "memcheck: passed before"
    )

    layers, calls, filters = (second[kind]["rows"] for kind in ("gpu", "gpu-calls", "gpu-filters"))
    assert (len(layers), layers[0]["us"], len(calls)) == (8, 123.0, 4)
    assert {tuple(row["peers_us"]) for row in layers} == {("torch", "cudnn", "torch.compile")}
    assert {tuple(row["wall_us"]) for row in calls} == {("cupy", "torch", "tensor", "graph", "enable", "jit", "jax")}
    assert [list(row["peers_us"]) for row in filters] == [["ndimage"], ["ndimage", "reshape"], ["ndimage"], []]
    assert [list(row["peers_us"]) for row in second["gpu-regions"]["rows"]] == [["torchvision"], ["torchvision"], []]
    assert not any("peers_that_differ" in row for row in (*calls, *filters, *second["gpu-regions"]["rows"]))
