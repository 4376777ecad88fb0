"""Plans regular pooling that has exactly the windows of adaptive pooling."""

import json
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ndpool.api.arguments import Arguments
from ndpool.convert import Limits, regular_pool, to_onnx
from ndpool.convert.plan import Graph, plan
from ndpool.convert.steps import Pool, operators
from ndpool.model.geometry import adaptive_axis

MOST_LISTED = 16


def _sizes(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"0*[1-9][0-9]*(x0*[1-9][0-9]*){0,2}", text, re.IGNORECASE):
        raise ArgumentTypeError(f"{text!r} is not one to three positive sizes, such as 223 or 64x48")
    return tuple(map(int, text.lower().split("x")))


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input_size", type=_sizes, help="such as 223 or 64x48")
    parser.add_argument("output_size", type=_sizes, help="such as 7 or 6x6; a single number stands for all axes")
    parser.add_argument("--op", choices=["avg", "max"], default="avg", help="(default: avg)")
    parser.add_argument("--json", action="store_true", help="print JSON in place of text")
    parser.add_argument("--onnx", type=Path, metavar="FILE", help="save the graph, with free batch and channels")
    limits = parser.add_argument_group("the engine's limits")
    limits.add_argument("--ops", metavar="A,B", type=re.compile(r"[^,\s]+").findall, help="its ONNX operators")
    limits.add_argument("--max-kernel", metavar="N", type=int, help="its largest kernel, per axis")
    limits.add_argument("--max-stride", metavar="N", type=int, help="its largest stride, per axis")
    limits.add_argument("--no-padding", action="store_true", help="its pools cannot pad")
    limits.add_argument("--count-include-pad", type=str.lower, choices=["true", "false"], help="the one value it takes")


def run(options: Namespace) -> int:
    arguments, rank = Arguments(options.input_size), max(len(options.input_size), len(options.output_size))
    sizes = arguments.per_axis("input_size", options.input_size, rank)
    counts = arguments.per_axis("output_size", options.output_size, rank)
    counts_padding = options.count_include_pad and options.count_include_pad == "true"
    limits = Limits(options.ops, options.max_kernel, options.max_stride, not options.no_padding, counts_padding)
    average = options.op == "avg"
    graph = plan(average, sizes, counts, limits)
    if options.onnx:
        model = to_onnx(options.op, (None, None, *sizes), counts, limits=limits)
        options.onnx.write_bytes(model.SerializeToString())
    axes, one_pool = list(map(adaptive_axis, sizes, counts)), regular_pool(sizes, counts)
    report = {
        "op": options.op,
        "input_size": sizes,
        "output_size": counts,
        "windows": [[(w.start, w.stop) for w in map(axis.window, range(axis.count))] for axis in axes],
        "regular_pool": one_pool and one_pool._asdict(),
        "nodes": [{"op": operators(step, average)[0], "inputs": inputs, **asdict(step)} for step, inputs in graph],
        "pytorch": _pytorch_line(plan(average, sizes, counts, limits, splits_sums=False), average, limits),
    }
    print(json.dumps(report) if options.json else _as_text(report))
    return 0


def _pytorch_line(graph: Graph, average: bool, limits: Limits) -> str | None:
    pool = graph[0].step
    if len(graph) > 1 or not isinstance(pool, Pool):
        return None
    values = {"kernel_size": pool.kernel, "stride": pool.stride, "padding": pool.padding}
    words = [f"{name}={value[0] if len(set(value)) == 1 else value}" for name, value in values.items()]
    words += [f"count_include_pad={bool(limits.count_include_pad)}"] * average
    return f"torch.nn.{'Avg' if average else 'Max'}Pool{len(pool.kernel)}d({', '.join(words)})"


def _shortened(items: Any) -> str:
    words = list(map(str, items))
    return " ".join(words if len(words) <= MOST_LISTED else [*words[: MOST_LISTED - 2], "...", words[-1]])


def _as_text(report: dict[str, Any]) -> str:
    lines = [
        f"axis {axis} windows: {_shortened(f'{start}:{stop}' for start, stop in windows)}"
        for axis, windows in enumerate(report["windows"])
    ]
    lines.append(f"plan, {len(report['nodes'])} node(s), where v0 is the input:")
    for number, node in enumerate(report["nodes"], 1):
        words = [f"v{value}" for value in node["inputs"]]
        for name, value in list(node.items())[2:]:
            words.append(f"{name}={f'({_shortened(value)})' if isinstance(value, tuple) else value}")
        lines.append(f"  v{number} = {node['op']}({', '.join(words)})")
    return "\n".join(lines + [f"PyTorch: {report['pytorch']}"] * bool(report["pytorch"]))
