"""Reads a benchmark record: python -m benchmarks.record FILE [--chart PNG]."""

import argparse
import json
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean


def _best_peer(row):
    return min(row["peers_us"].values())


def _group(row):
    return row["pass"], row["dtype"], row["layout"].replace("_", " ")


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

    header = ["case", "pass", "dtype", "layout", "strategy", "us", "of floor", *(key[:-3] for key in extras), *peers]
    return markdown(header, map(line, record["rows"]))


def summary(record):
    """Geometric means. A peer's is over the rows that it can run."""
    peers = _peers(record)

    def line(name, rows):
        def speedup(peer):
            ratios = [row["peers_us"][peer] / row["us"] for row in rows if peer in row["peers_us"]]
            return f"{geometric_mean(ratios):.1f}x" if ratios else ""

        floors, bests = [row["floor_us"] / row["us"] for row in rows], [_best_peer(row) / row["us"] for row in rows]
        shares = f"{geometric_mean(floors):.0%}", f"{min(floors):.0%}"
        return [name, *shares, *map(speedup, peers), f"{geometric_mean(bests):.2f}x", f"{min(bests):.2f}x"]

    groups = [(", ".join(key), list(rows)) for key, rows in groupby(sorted(record["rows"], key=_group), _group)]
    header = ["", "of floor", "worst", *peers, "best peer", "worst"]
    return markdown(header, [line(*group) for group in [*groups, ("all", record["rows"])]])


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
    print(table(record), summary(record), sep="\n\n")
    if options.chart:
        chart(record, options.chart)
