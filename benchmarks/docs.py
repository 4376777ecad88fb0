"""Writes the tables of the committed records into the docs: python -m benchmarks.docs.

A page marks a table's place with a line such as <!-- amd-epyc-1-thread.json -->, with a number after the name if
the record has several tables.
"""

import json
import re
from importlib import import_module

from . import ROOT, record

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def tables(name):
    text = (ROOT / "benchmarks" / "results" / name).read_text()
    if name.endswith(".txt"):
        return [record.race_summary(text)]
    result = json.loads(text)
    if "header" in result:
        return [record.markdown(result["header"], result["rows"])]
    if result["kind"] in ("cpu", "gpu"):
        return [record.summary(result)]
    return import_module(f".{result['kind'].replace('-', '_')}", __package__).tables(result)


def updated(text):
    def table(mark):
        return f"{mark[1]}\n\n{tables(mark[2])[int(mark[3] or 1) - 1]}\n"

    return re.sub(r"^(<!-- (\S+) ?(\d*) -->)\n(?:\n(?:\|.*\n)+)?", table, text, flags=re.MULTILINE)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8")
