"""What a row is compared with, installed once in the benchmark's cache folder."""

import fcntl
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

RELEASED = "fff5fef"
CHECKOUT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "raider-hall-bench")


@cache
def installed_commit(commit):
    """The `bin` folder of an environment that has that commit of this project."""
    git = ["git", "-C", CHECKOUT]
    asked = [*git, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{commit}^{{commit}}"]
    if not (full := subprocess.run(asked, capture_output=True, text=True).stdout.strip()):
        sys.exit(
            f"error: this clone lacks the baseline commit {commit}. "
            "Get it with `git fetch --unshallow`, or name another with --baseline."
        )
    with tempfile.NamedTemporaryFile(suffix=".tar") as export:
        subprocess.run([*git, "archive", "--prefix=source/", full], stdout=export, check=True)
        return installed(full, export.name)


def installed(name, *requirements):
    """The `bin` folder of an environment that has these requirements."""
    folder = CACHE / name
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            print(f"installing {name} in {CACHE}", file=sys.stderr, flush=True)
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "--quiet", *requirements], check=True)
            (folder / "ready").touch()
    return folder / "bin"
