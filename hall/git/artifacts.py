"""Recognizes caches, dependencies and build output, which tools can regenerate."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from hall.git.command import folders_above, folders_of

COMPILED = (".so", ".pyd", ".dylib", ".dll", ".node")

_CACHE_FOLDERS = {
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".tox", ".nox", ".eggs"),
    *("htmlcov", ".pdm-build", "__pypackages__", ".ipynb_checkpoints", ".pixi"),
    *("node_modules", ".yarn", ".pnpm-store", ".next", ".nuxt", ".svelte-kit", ".turbo", ".nx", ".angular"),
    *(".vite", ".vitest", "playwright-report"),
    *(".parcel-cache", ".nyc_output", "lcov-report", ".cache", ".ccache", ".gradle", ".dart_tool"),
    *("CMakeFiles", "autom4te.cache", ".deps", ".libs", ".zig-cache", ".stack-work", "dist-newstyle"),
}
_NEVER_SOURCES = (
    *(".pyc", ".pyo", ".gcda", ".gcno", ".profraw", ".class"),
    *("CMakeCache.txt", "cmake_install.cmake", "CTestTestfile.cmake"),
)
_CACHE_FILES = (
    *(".o", ".obj", ".a", ".lo", ".la", ".d", *COMPILED, *_NEVER_SOURCES),
    *(".tsbuildinfo", ".eslintcache", ".coverage", ".DS_Store", ".swp", ".whl"),
)
_BUILD_FOLDERS = {"build", "_build", "dist", "target", "out", "obj"}
_BUILT_FILES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts", ".map", ".css", ".py", ".jar", ".gz", ".info")
_BUILD_MARKERS = ("CACHEDIR.TAG", "CMakeCache.txt", "build.ninja", "maven-status", ".doctrees")
_DOCUMENTS = (".md", ".rst", ".pdf", ".csv", ".ipynb", ".patch", ".diff", ".docx", ".xlsx")
_MACHINE_CODE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"!<arch>\n")  # Linux, macOS, and static libraries


def is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))


def is_cache(folder: Path) -> bool:
    return folder.name in _CACHE_FOLDERS or folder.name.endswith(".egg-info") or is_environment(folder)


def work_files(top: Path, entry: str) -> Iterator[str]:
    """Yields the files at or below `top / entry` that no tool can regenerate. Links are not followed."""
    waiting = [Path(entry)]
    above = [top / parent for parent in Path(entry).parents[:-1]]
    if any(map(is_cache, above)):
        return
    generated = {folder for folder in above if _is_build_tree(folder)}
    while waiting:
        file = top / (path := waiting.pop())
        if file.is_symlink() or not file.exists():
            continue
        if file.is_dir():
            if not is_cache(file):
                generated |= {file} if _is_build_tree(file) else set()
                waiting += [path / name for name in os.listdir(file)]
        elif file.name.endswith(_DOCUMENTS) or (generated.isdisjoint(file.parents) and _is_work(file, path)):
            yield str(path)


def build_output(top: Path, untracked: Collection[str], tracked: Collection[str]) -> set[str]:
    """Finds build output among unignored paths. They may be real work, so only certain signs count."""
    sources = folders_of(tracked) if untracked else set()

    @cache
    def is_output(folder: str) -> bool:
        if folder in sources or (top / folder).name == ".yarn":  # projects commit its patches and plugins
            return False
        return is_cache(top / folder) or _is_build_tree(top / folder)

    return {
        path
        for path in untracked
        if any(map(is_output, folders_above(f"{path}.")))
        or path.endswith(_NEVER_SOURCES)
        or _is_machine_code(top / path)
    }


def _is_build_tree(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _BUILD_MARKERS)


def _is_work(file: Path, path: Path) -> bool:
    if not file.is_file() or file.name.endswith(_CACHE_FILES):
        return False
    if file.name.startswith(".coverage.") or "coverage" in path.parts[:-1]:
        return False
    if file.name.endswith(_BUILT_FILES) and not _BUILD_FOLDERS.isdisjoint(path.parts[:-1]):
        return False
    return not _is_machine_code(file)


def _is_machine_code(file: Path) -> bool:
    """A symlink counts only if its target is in the same folder, as with a versioned library."""
    with suppress(OSError):
        if file.is_file() and not (file.is_symlink() and file.readlink().parent.parts):
            with file.open("rb") as stream:
                return stream.read(8).startswith(_MACHINE_CODE)
    return False
