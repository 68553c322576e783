"""Copies the ignored files that a build generated among the sources. Any other may be a secret."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from hall.git.artifacts import COMPILED, is_cache
from hall.git.command import list_paths
from hall.git.provisioning.user_checkout import UserCheckout
from hall.git.worktree import is_real_path, read_text

NATIVE_SOURCES = (
    *("*.c", "*.h", "*.cc", "*.cpp", "*.cxx", "*.hpp", "*.cu", "*.f", "*.f90", "*.pyx", "*.pxd", "*.pxi"),
    *("*.rs", "*.zig", "Cargo.toml", "Cargo.lock", "CMakeLists.txt", "meson.build", "binding.gyp"),
)

_SCHEMAS = ("*.proto", "*.thrift", "*.fbs", "*.capnp", "*.graphql", "*.prisma", "*.g4", "*.ui", "*.qrc")
_SOURCES = (".py", ".pyi", ".js", ".mjs", ".cjs", ".ts", ".tsx", ".go", ".rs", ".java", ".kt", ".dart", ".rb")
_VERSIONS = ("_version.py", "_version.pyi", "__version__.py", "version.py", "_version_*.py", "version.[jt]s")
_LOCKS = (
    *("uv.lock", "poetry.lock", "pdm.lock", "Cargo.lock"),
    *("package-lock.json", "pnpm-lock.yaml", "yarn.lock"),
)
_GO_WORKSPACE = ("go.work", "go.work.sum")  # go would find the user's, further up, and test its modules
_FOLDERS = ("generated", "_generated", "__generated__", "gen")
_HEADER = re.compile(rb"^\W.*(generated (by|from|code|file|with)|@generated|auto-?generated)", re.I | re.M)
_VERSION_FILE = re.compile(r"""\b(?:version[-_]file|write[-_]to)["']?\s*[=:]\s*["']([^"'\n]+)""")
# Tools generate configuration too, with keys in it.
_SECRET_NAME = re.compile(r"^\.|secret|credential|config|settings|(^|[._-])(env\w*|keys?|local)[._-]", re.I)
_SECRET_VALUE = re.compile(
    rb"""(key|token|secret|password|dsn)["']?\s*[=:]\s*["'][^"'\s]{8}|://\w+:[^\s/@]{1,99}@""", re.I
)


def supply_generated(checkout: UserCheckout) -> None:
    compiled, derived = [], []
    versions = set(_version_files(checkout))
    for path in _candidates(checkout):
        name = Path(path).name
        if name.endswith(COMPILED):
            # A setup command is expected to build these itself.
            if not checkout.has_setup and _is_loadable(checkout.path / path) and _copy(checkout, path):
                compiled.append(path)
        elif (
            path in versions
            or any(fnmatchcase(name, one) for one in (*_VERSIONS, *_LOCKS, *_GO_WORKSPACE))
            or Path(path).parent.name.endswith(".egg-info")
        ):
            _copy(checkout, path)
        elif _is_generated_source(checkout.path / path) and _copy(checkout, path):
            derived.append(path)
    report_built(checkout, compiled, NATIVE_SOURCES)
    report_built(checkout, derived, _SCHEMAS)


def report_built(checkout: UserCheckout, outputs: list[str], sources: tuple[str, ...]) -> None:
    if not outputs:
        return
    origin = f"These files were built in the user's checkout and copied here: {list_paths(outputs)}."
    if not checkout.has_setup and (changed := checkout.changed_like(sources)):
        problem = f"{origin} They are out of date, because this commit changes {list_paths(changed)}."
        remedy = "Set worktree_setup to the command that builds them, such as `pip install -e .` or `make`."
        checkout.add_gap(problem, remedy, outputs)
    else:
        checkout.note(f"{origin} Build them again if you change their sources.")


def _candidates(checkout: UserCheckout) -> Iterator[str]:
    """Ignored files beside tracked ones, and those in ignored folders that belong to the sources."""
    # A lock file that is neither tracked nor ignored would be made again, committed, and in the user's way.
    yield from (path for path in checkout.unignored if Path(path).name in _LOCKS)
    for path in sorted(checkout.ignored):
        source = checkout.path / path
        if not (checkout.worktree.path / path).parent.is_dir():
            continue
        if source.is_symlink() or not source.is_dir():
            yield path
        elif source.name.endswith(".egg-info") or (not is_cache(source) and _holds_sources(source)):
            for above, folders, files in os.walk(source):
                folders[:] = [name for name in folders if not is_cache(Path(above, name))]
                yield from (os.path.relpath(os.path.join(above, name), checkout.path) for name in files)


def _is_loadable(file: Path) -> bool:
    """A plain library with no script near it is ordinary build output, as in a C project."""
    if not file.name.startswith("lib") or file.name.count(".") > 1 or _holds_sources(file.parent):
        return True
    return any(name.endswith(_SOURCES) for name in os.listdir(file.parent))


def _holds_sources(folder: Path) -> bool:
    in_package = any(os.path.exists(one / "__init__.py") for one in (folder, folder.parent))
    return in_package or folder.name in _FOLDERS


def _version_files(checkout: UserCheckout) -> Iterator[str]:
    """Yields the files that setuptools-scm, hatch-vcs or pdm is configured to write."""
    for path in checkout.tracked_named("pyproject.toml", "setup.py"):
        for name in _VERSION_FILE.findall(read_text(checkout.worktree.path / path)):
            if name.endswith(".py") or "version" in name.lower():
                yield os.path.normpath(path.parent / name)


def _is_generated_source(file: Path) -> bool:
    if file.name.endswith(_SOURCES) and not _SECRET_NAME.search(file.name) and os.path.isfile(file):
        with suppress(OSError):
            code = file.read_bytes()
            is_generated = not code or file.parent.name in _FOLDERS or _HEADER.search(code[:1000])
            return bool(is_generated) and not _SECRET_VALUE.search(code)
    return False


def _copy(checkout: UserCheckout, path: str) -> bool:
    """The copy keeps its mtime, so build tools treat it as older than the worktree's sources."""
    checkout.worktree.repository.owner.raise_if_stopped()
    parent = (checkout.worktree.path / path).parent
    with suppress(FileNotFoundError, FileExistsError, NotADirectoryError, PermissionError):
        if is_real_path(parent) and _is_safe_to_copy(checkout.path / path):
            parent.mkdir(parents=True, exist_ok=True)
            if dest := checkout.claim(path):
                return bool(shutil.copy2(checkout.path / path, dest))
    return False


def _is_safe_to_copy(file: Path) -> bool:
    """A symlink could lead to a secret, unless it is a library's link to its numbered version."""
    real = Path(os.path.realpath(file))
    return real.is_file() and real.parent == file.parent and real.name.startswith(file.stem)
