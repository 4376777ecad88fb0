"""The ndpool command. Each subcommand is a module with a docstring, `configure` and `run`."""

import argparse
from collections.abc import Sequence

from ndpool.version import __version__

from . import check, convert, info


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("ndpool", description="Fast, exact pooling.")
    parser.add_argument("--version", action="version", version=f"ndpool {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")
    for name, module in {"info": info, "check": check, "convert": convert}.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(argv)
    try:
        return int(options.run(options))
    except (ValueError, OSError, ImportError) as error:
        parser.exit(2, f"ndpool: error: {error}\n")
