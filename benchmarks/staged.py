"""Fills a record in stages, each of which visits every row. It is saved after each row, and lists what it lacks."""

import argparse
import json
import sys
import traceback
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

import ndpool

from . import record
from .facts import RESULTS, head_commit, source_digest
from .workers import Workers

WAVE = 3  # rows for each worker to compile before they are timed, which is the most that a cut loses


class Suite(NamedTuple):
    kind: str
    machine: type
    items: list  # one for each row. Its `identity` is the row's first fields
    stages: dict  # measure(machine, item) gives more fields. Later stages need the first one's
    describe: Callable  # the record's facts, from a machine


def progress(items=None, **options):
    return tqdm(items, mininterval=0.5 if sys.stderr.isatty() else 20, **options)


def name_of(item):
    return ", ".join(map(str, item.identity.values()))


def _on(machine, measure, item):
    try:
        return measure(machine, item)
    finally:
        machine.release_memory()


def _timed(machine_type, measure, item):
    return _on(machine_type(), measure, item)


def _untimed(machine_type, measure, item):
    """Compiles all that the item needs."""
    machine = machine_type()
    machine.microseconds = machine.wall_microseconds = lambda run, *_: 1
    machine.side_by_side = lambda runs: ([1] * len(runs), 1)
    _on(machine, measure, item)


class Journal:
    def __init__(self, suite, out, commit, resume=False, may_start=True):
        self.suite, machine = suite, suite.machine()
        prefix = "" if suite.kind == machine.kind else suite.kind
        self.path, source = record.path_for(out, f"{prefix} {machine.name()}"), source_digest()
        self.result = json.loads(self.path.read_text()) if resume and self.path.exists() else {}
        if self.result.get("source") != source:
            if not may_start:
                raise SystemExit(f"{self.path} holds no first stage for this code, which later stages need")
            if self.result:
                print(f"{self.path.name} measured other code, and is started again")
            facts = {"kind": suite.kind, "device": machine.name(), "commit": commit, "source": source}
            self.result = facts | suite.describe(machine) | {"rows": [], "missing": {}}
            machine.release_memory()
        new = [name_of(item) for item in suite.items if not self._row(item)]
        for stage in suite.stages:
            self.result["missing"][stage] = list(dict.fromkeys(self.result["missing"].get(stage, []) + new))
        record.save(self.result, self.path)

    def _row(self, item):
        return next((row for row in self.result["rows"] if item.identity.items() <= row.items()), None)

    def _add(self, stage, item, fields):
        if not self._row(item):
            self.result["rows"].append(dict(item.identity))
        row = self._row(item)
        for key, value in fields.items():
            if key in row and isinstance(value, list | dict):
                value = row[key] + value if isinstance(value, list) else row[key] | value
            row[key] = value
        self.result["missing"][stage].remove(name_of(item))
        record.save(self.result, self.path)

    def fill(self, stage):
        """Workers compile side by side, and are timed one at a time. Returns the number of rows left."""
        machine_type, measure = self.suite.machine, self.suite.stages[stage]
        is_first, missing = stage == next(iter(self.suite.stages)), self.result["missing"][stage]
        items = [item for item in self.suite.items if name_of(item) in missing and (is_first or self._row(item))]
        with closing(Workers(machine_type().workers)) as workers, progress(total=len(items), desc=stage) as bar:
            for start in range(0, len(items), WAVE * workers.count):
                wave = items[start : start + WAVE * workers.count]
                workers.assign(partial(_untimed, machine_type, measure), wave)
                for item in wave:
                    try:
                        self._add(stage, item, workers.call(item, _timed, machine_type, measure, item))
                    except Exception:
                        print(f"{name_of(item)} failed:", traceback.format_exc(), file=sys.stderr)
                    bar.update()
        return sum(name_of(item) in missing for item in self.suite.items)


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cases", nargs="+", default=(), help="names from workloads.json (default: all)")
    parser.add_argument("--batch", type=int, help="in place of each layer's own")
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for the record")
    parser.add_argument("--commit", default=head_commit(), help="for a copy of the tree that has no repository")
    parser.add_argument("--stage", help="only this one; a later stage adds to the record of the first")
    parser.add_argument("--resume", action="store_true", help="go on from the record in that folder")
    return parser


def require(backend):
    if reason := ndpool.backends()[backend]:
        raise SystemExit(reason)


def run(suite, options, tables):
    """Returns whether a row is left."""
    if options.stage not in (None, *suite.stages):
        raise SystemExit(f"unknown stage {options.stage}; there are {list(suite.stages)}")
    is_later = options.stage in list(suite.stages)[1:]
    journal = Journal(suite, options.out, options.commit, options.resume or is_later, not is_later)
    left = sum(journal.fill(stage) for stage in ([options.stage] if options.stage else suite.stages))
    if journal.result["rows"]:
        print(*tables(journal.result), sep="\n\n")
    print(*record.missing(journal.result), f"Saved {journal.path}", sep="\n")
    return left > 0
