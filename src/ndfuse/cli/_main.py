"""Dispatch to a subcommand, and turn what goes wrong into one line and an exit status.

A subcommand is a module with a docstring, `configure(parser)` and `run(arguments)`. It imports
optional packages inside `run`, so that every other command works without them.
"""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

import ndfuse as nd
from ndfuse.cli import _bench, _convert, _demo, _doctor, _info
from ndfuse.cli._errors import CommandError

COMMANDS = {"bench": _bench, "demo": _demo, "info": _info, "convert": _convert, "doctor": _doctor}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ndfuse", description="NumPy-style arrays that run as fused kernels.")
    version = f"ndfuse {nd.__version__}"
    parser.add_argument("--version", action="version", version=version)
    subparsers = parser.add_subparsers(dest="command", required=True)
    # This only lists it. `ndfuse.cli.main` hands it its arguments unparsed.
    subparsers.add_parser("run", help="run a NumPy program, compiling its hot parts")
    for name, command in COMMANDS.items():
        command.configure(
            subparsers.add_parser(name, help=command.__doc__, description=command.__doc__)
        )
    return parser


def main(argv: Sequence[str]) -> int:
    """Run the command line. The status is 0, 1 for a failure, 2 for misuse or 130 for Ctrl-C."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    if arguments.command not in COMMANDS:
        parser.error(f"{arguments.command} has to be the first argument")
    try:
        COMMANDS[arguments.command].run(arguments)
    except (CommandError, OSError) as error:
        print(f"ndfuse {arguments.command}: {error}", file=sys.stderr)
        return error.status if isinstance(error, CommandError) else 1
    except KeyboardInterrupt:
        return 130
    return 0
