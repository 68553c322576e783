"""Builds the environment for commands in a worktree, without changing the user's git config."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from hall.git.command import CONCURRENT_CONFIG, LOCAL_VARIABLES
from hall.git.layout import is_state
from hall.git.worktree import BYTECODE, ManagedWorktree, read_text, write_atomic
from raider_worker.system.repository import with_git_config

_SEARCH_PATHS = (
    *("PATH", "PYTHONPATH", "MYPYPATH", "UV_PROJECT", "PIPENV_PIPFILE"),
    *("NODE_PATH", "GOWORK", "GOPATH", "GOBIN"),
    *("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH"),
    *("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"),
    *("CLASSPATH", "RUBYLIB", "BUNDLE_GEMFILE", "PERL5LIB"),
)
_SITECUSTOMIZE = """\
import os, sys

def _redirect(checkout, worktree):
    def inside(path, folder):
        return (path + os.sep).startswith(folder + os.sep)

    installed = [os.path.realpath(prefix) for prefix in (sys.prefix, sys.base_prefix)]
    installed = [prefix for prefix in installed if inside(prefix, checkout)] + [worktree]

    def moved(path):
        real = os.path.realpath(path)
        if not os.path.isabs(path) or not inside(real, checkout) or "site-packages" in real:
            return path
        ours = worktree + real[len(checkout):]
        is_ours = os.path.exists(ours) and not any(inside(real, folder) for folder in installed)
        return ours if is_ours else path

    sys.path[:] = [moved(path) for path in sys.path]
    tables = [getattr(finder, "_redirections", {}) for finder in sys.meta_path]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            tables.append(getattr(module, "MAPPING", {}))
            for paths in getattr(module, "NAMESPACES", {}).values():
                paths[:] = [moved(path) for path in paths]
    for table in tables:
        table.update({name: moved(path) for name, path in table.items()})

def _run_shadowed():
    from importlib.machinery import PathFinder

    here = os.path.dirname(__file__)
    spec = PathFinder.find_spec(__name__, sys.path[sys.path.index(here) + 1:])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)

if sys.version_info[0] > 2:
    _redirect(%a, %a)
    _run_shadowed()
"""


def git_variables(worktree: ManagedWorktree) -> dict[str, str | None]:
    """The settings apply only to this worktree, not to a repository that a test creates."""
    # Such as `author.name`, which outranks the `-c user.name=...` that models like to add.
    user = {name[4:].lower().replace("_", "."): value for name, value in worktree.repository.user.items()}
    settings = {**CONCURRENT_CONFIG, **user, "core.excludesFile": str(write_excludes(worktree))}
    settings["commit.gpgSign"] = "false"  # a signer may hang, so commits are signed when they land
    write_config(config := worktree.git_dir / "raider-config", settings)
    count = {"GIT_CONFIG_COUNT": os.environ.get("GIT_CONFIG_COUNT", "")}
    included = with_git_config(count, {f"includeIf.gitdir:**/worktrees/{worktree.name}.path": str(config)})
    return {**dict.fromkeys(LOCAL_VARIABLES), **worktree.repository.identity, **included}


def write_config(file: Path, settings: Mapping[str, str]) -> None:
    lines = []
    for key, value in settings.items():
        section, _, name = key.partition(".")
        quoted = re.sub(r'["\\]', r"\\\g<0>", value).replace("\n", r"\n")
        lines.append(f'[{section}]\n\t{name} = "{quoted}"\n')
    write_atomic(file, "".join(lines))


def command_variables(worktree: ManagedWorktree, *, sandboxed: bool) -> dict[str, str]:
    """Redirects the variables that point to the user's code or environment to the worktree."""
    record, variables = worktree.record, {}
    for name in filter(os.environ.get, _SEARCH_PATHS):
        entries = []
        for entry in os.environ[name].split(os.pathsep):
            ours = _in_worktree(worktree, entry)
            # The user's PATH may hold ignored tools, which the worktree lacks.
            entries += [ours, entry] if name == "PATH" and ours != entry else [ours]
        variables[name] = os.pathsep.join(entries)

    def prepend(name: str, entry: Path) -> None:
        variables[name] = os.pathsep.join(filter(None, (str(entry), variables.get(name))))

    if record.python:
        variables.setdefault("PATH", os.defpath)
        prepend("PATH", python := worktree.path / record.python / "bin")
        prepend("PYTHONPATH", _write_sitecustomize(worktree))
        variables["POETRY_VIRTUALENVS_IN_PROJECT"] = "true"
        # With several projects, it would override the environment that poetry or uv finds for each.
        if os.environ.get("VIRTUAL_ENV") or len(record.environments) < 2:
            variables["VIRTUAL_ENV"] = str(python.parent)
        if os.path.isabs(os.environ.get("UV_PROJECT_ENVIRONMENT", "")):
            variables["UV_PROJECT_ENVIRONMENT"] = str(python.parent)
        if sandboxed and "UV_CACHE_DIR" not in os.environ:
            variables["UV_NO_SYNC"] = "1"  # uv cannot write its cache there, and may have no network
            variables["UV_CACHE_DIR"] = "/tmp/uv-cache"
    if record.cargo_output:
        output = str(worktree.path / record.cargo_output)
        variables |= {"CARGO_TARGET_DIR": output, "CARGO_BUILD_BUILD_DIR": output}
    return {name: value for name, value in variables.items() if value != os.environ.get(name)}


def _in_worktree(worktree: ManagedWorktree, entry: str) -> str:
    if not os.path.isabs(entry):
        return entry
    path = Path(os.path.realpath(entry))
    for source, dest in [*worktree.record.environments.items(), (str(worktree.repository.checkout), "")]:
        if path.is_relative_to(source) and not is_state(inside := str(path.relative_to(source))):
            return str(worktree.path / dest / inside)
    return entry


def write_excludes(worktree: ManagedWorktree) -> Path:
    """Git reads only one excludes file, so this one starts with the user's patterns."""
    patterns = [read_text(worktree.repository.user_file("ignore")), f"{BYTECODE}/"]
    for path in worktree.record.provided:
        patterns.append("/" + re.sub("[\r\n]", "?", re.sub(r"[\\*?\[ ]", r"\\\g<0>", path)))
    write_atomic(file := worktree.git_dir / "raider-excludes", "\n".join(patterns) + "\n")
    return file


def _write_sitecustomize(worktree: ManagedWorktree) -> Path:
    """Redirects any Python's editable installs to the worktree. Returns the entry for PYTHONPATH.

    It covers interpreters outside the worktree's environment: one named by its path, hatch, pipx, conda.
    """
    (dest := worktree.git_dir / "raider-python").mkdir(exist_ok=True)
    source = _SITECUSTOMIZE % (str(worktree.repository.checkout), str(worktree.path))
    write_atomic(dest / "sitecustomize.py", source)
    return dest
