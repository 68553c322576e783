"""A row is a function of the model server and the options, and yields its findings as lines.

A file in this folder adds rows with `ROWS = (...)`, and their flags with a function `add_options(parser)`.
"""

import argparse
import resource
import sys
from importlib import import_module
from pathlib import Path

from tests.bench.baseline import RELEASED
from tests.bench.model import Model


def main():
    # Not every file can be imported: a peer's script needs the peer's environment.
    files = [file for file in sorted(Path(__file__).parent.glob("*.py")) if "\nROWS = " in file.read_text()]
    modules = [import_module(f"{__package__}.{file.stem}") for file in files]
    rows = {row.__name__: row for module in modules for row in module.ROWS}
    parser = argparse.ArgumentParser(prog="scripts/bench", description=sys.modules[__package__].__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(rows)}")
    parser.add_argument("--runs", type=int, default=11, help="for each median beside a peer")
    parser.add_argument("--baseline", default=RELEASED, metavar="COMMIT", help=f"default: {RELEASED}")
    parser.add_argument("--steps", type=int, default=1000, help="for the row `workflow`")
    parser.add_argument("--claude", metavar="PROGRAM", help="Claude Code, for the row of that name")
    for module in modules:
        if hasattr(module, "add_options"):
            module.add_options(parser)
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in rows]:
        parser.error(f"there is no row {unknown[0]}; there are {', '.join(rows)}")

    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    model = Model()
    for name in options.rows or rows:
        print(name, flush=True)
        for line in rows[name](model, options):
            print(f"  {line}", flush=True)


main()
