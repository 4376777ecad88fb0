"""Reads a benchmark record: python -m benchmarks.record FILE [--chart PNG]."""

import argparse
import json
import re
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean


def _group(row):
    return row["pass"], row["dtype"], row["layout"].replace("_", " ")


def path_for(folder, name):
    return folder / (re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-") + ".json")


def save(record, path):
    """A line for each row, which keeps the changes between runs readable."""

    def spelled(value):
        is_rows = isinstance(value, list) and value
        return "[\n  " + ",\n  ".join(map(json.dumps, value)) + "\n ]" if is_rows else json.dumps(value)

    path.parent.mkdir(parents=True, exist_ok=True)
    fields = (f" {json.dumps(key)}: {spelled(value)}" for key, value in record.items())
    draft = path.with_suffix(".part")
    draft.write_text("{\n" + ",\n".join(fields) + "\n}\n")
    draft.replace(path)  # a run may be killed at any moment


def missing(record):
    """A line for each stage that has rows left."""
    return [
        f"missing from {record['kind']}, {stage}: {len(names)} ({'; '.join(names[:3])}{'; ...' * (len(names) > 3)})"
        for stage, names in record.get("missing", {}).items()
        if names
    ]


def mean_ratio(ratios, digits=1):
    return f"{geometric_mean(ratios):.{digits}f}x" if ratios else ""


def leads(rows, peers):
    """Over each peer on the rows that it ran, over the best peer, and the least of those."""
    ratios = [[row["peers_us"][peer] / row["us"] for row in rows if peer in row["peers_us"]] for peer in peers]
    bests = [min(row["peers_us"].values()) / row["us"] for row in rows if row["peers_us"]]
    return [*map(mean_ratio, ratios), mean_ratio(bests, 2), mean_ratio(sorted(bests)[:1], 2)]


def markdown(header, lines):
    lines = [header, ["---"] * len(header), *lines]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def _peers(record):
    return list(dict.fromkeys(peer for row in record["rows"] for peer in row["peers_us"]))


def table(record):
    peers = _peers(record)
    extras = [key for key in ("direct_us", "deterministic_us") if any(key in row for row in record["rows"])]

    def line(row):
        times = [row.get(key) for key in extras] + [row["peers_us"].get(peer) for peer in peers]
        ratios = ("" if us is None else f"{us / row['us']:.2f}x" for us in times)
        return [
            row["case"],
            *_group(row),
            row["strategy"],
            f"{row['us']:.0f}",
            f"{row['floor_us'] / row['us']:.0%}",
            *ratios,
        ]

    header = [
        "case",
        "pass",
        "dtype",
        "layout",
        "strategy",
        "us",
        "of copy speed",
        *(key[:-3] for key in extras),
        *peers,
    ]
    return markdown(header, map(line, record["rows"]))


def summary(record):
    """Geometric means. A peer's is over the rows that it can run."""
    peers = _peers(record)

    def line(name, rows):
        floors = [row["floor_us"] / row["us"] for row in rows]
        return [name, f"{geometric_mean(floors):.0%}", f"{min(floors):.0%}", *leads(rows, peers)]

    groups = [(", ".join(key), list(rows)) for key, rows in groupby(sorted(record["rows"], key=_group), _group)]
    header = ["", "of copy speed", "on the worst layer", *peers, "best peer", "on the worst layer"]
    return markdown(header, [line(*group) for group in [*groups, ("all", record["rows"])]])


def race_summary(text):
    """From the lines that benchmarks.tune prints. Training is the sum of its two kernels' times."""
    shares = {
        tuple(line[:4]): int(line[4])
        for line in re.findall(r"^(\S+) (\S+) (\S+), ([a-z ]+): (\d+)%", text, re.MULTILINE)
    }

    def line(dtype, layout):
        layers = [key[:3] for key in shares if key[1:] == (dtype, layout, "forward")]
        forward = [shares[*layer, "forward"] for layer in layers]
        with_taps = [shares.get((*layer, "forward with taps"), shares[*layer, "forward"]) for layer in layers]
        training = [
            2 / (1 / first + 1 / shares[*layer, "backward"]) for first, layer in zip(with_taps, layers, strict=True)
        ]
        figures = (f"{of(values):.0f}%" for values in (forward, training) for of in (geometric_mean, min))
        return [f"{dtype}, {layout.replace('_', ' ')}", *figures]

    groups = sorted({key[1:3] for key in shares})
    return markdown(
        ["", "forward", "on the worst layer", "training", "on the worst layer"], [line(*group) for group in groups]
    )


def chart(record, path):
    from matplotlib.figure import Figure

    groups = [(key, list(rows)) for key, rows in groupby(sorted(record["rows"], key=_group), _group)]
    columns = min(4, len(groups))
    figure = Figure((3.2 * columns + 1, 4.2 * len(groups) / columns), layout="constrained")
    plots = figure.subplots(len(groups) // columns, columns, sharex=True, sharey=True, squeeze=False).flat
    for plot, (key, rows) in zip(plots, groups, strict=True):
        cases = [row["case"] for row in rows]
        plot.barh(cases, [100 * row["floor_us"] / row["us"] for row in rows], color="#7fb2d9", label="ndpool")
        for peer, marker, colour in zip(_peers(record), "osD", ("#b2182b", "#222222", "#1b7837"), strict=False):
            ran = [row for row in rows if peer in row["peers_us"]]
            shares = [100 * row["floor_us"] / row["peers_us"][peer] for row in ran]
            plot.plot(shares, [row["case"] for row in ran], marker, color=colour, markersize=4, label=peer)
        plot.axvline(100, color="grey", linewidth=0.8)
        plot.set_title(", ".join(key), fontsize=10)
    figure.axes[0].invert_yaxis()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=4)
    figure.supxlabel(f"per cent of the measured copy bandwidth, {record['device']}", fontsize=11)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--chart", type=Path)
    options = parser.parse_args()
    record = json.loads(options.file.read_text())
    print(table(record), summary(record), *missing(record), sep="\n\n")
    if options.chart:
        chart(record, options.chart)
