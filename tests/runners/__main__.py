import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.runners.programs import NAMES, program_named

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "raider-hall-ci", "runners")
OLDEST_NODE = 22
# Loopback is the only network in there.
ISOLATED = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]


def check_machine():
    for program in ("bwrap", "node"):
        if not shutil.which(program):
            sys.exit(f"error: this needs {program}, and there is none on PATH")
    version = subprocess.check_output(["node", "--version"], text=True).strip()
    if int(version.removeprefix("v").partition(".")[0]) < OLDEST_NODE:
        sys.exit(f"error: the programs need Node {OLDEST_NODE} or newer, and this is {version}")
    print("node", version)


def install(packages):
    CACHE.mkdir(parents=True, exist_ok=True)
    npm = ["npm", "install", "--prefix", CACHE, "--save-exact", "--no-audit", "--no-fund", "--ignore-scripts"]
    # The one install script that is needed: it links the binary for this platform.
    opencode = ["node", CACHE / "node_modules/opencode-ai/postinstall.mjs"]
    if subprocess.run([*npm, *packages]).returncode or subprocess.run(opencode).returncode:
        sys.exit("error: npm could not install the programs")
    return CACHE


def main():
    about = f"{sys.modules[__package__].__doc__} Other arguments, such as `-k codex`, go to pytest."
    parser = argparse.ArgumentParser(prog="scripts/runners", description=about, allow_abbrev=False)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--installed", metavar="FOLDER", type=Path, help="use the node_modules in FOLDER")
    source.add_argument("--latest", action="store_true", help="install the newest versions, not the pinned")
    options, for_pytest = parser.parse_known_args()
    check_machine()
    pinned = dict(program_named(name).package.rsplit("@", 1) for name in NAMES)
    packages = [f"{name}@{'latest' if options.latest else version}" for name, version in pinned.items()]
    modules = (options.installed or install(packages)).resolve() / "node_modules"
    for name in pinned:
        if not (manifest := modules / name / "package.json").exists():
            sys.exit(f"error: {name} is not installed in {modules}")
        print(name, json.loads(manifest.read_text())["version"], flush=True)

    # The files are not named test_*, so that `scripts/test` leaves them out.
    pytest = [sys.executable, "-m", "pytest", "-o", "python_files=scenarios*.py", "tests/runners"]
    pytest += ["-p", "tests.runners.stage"]
    with tempfile.TemporaryDirectory(prefix="runners-") as home:
        programs = f"{modules / '.bin'}:{Path(shutil.which('node')).parent}"
        env = {"PATH": os.environ["PATH"], "HOME": home, "LANG": "C.UTF-8", "RAIDER_TESTS_PROGRAMS": programs}
        command = [*ISOLATED, *pytest, "-v", "--tb=short", *for_pytest]
        return subprocess.run(command, env=env).returncode


sys.exit(main())
