"""Paths as they are written and as they resolve, and the gitignore-like patterns that match them."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from raider_worker.protocol.worktree import Worktree
from raider_worker.system.portability import folded
from raider_worker.system.worktree_bounds import WORKTREES, workspace_of

MAX_PATH = 4096
MAX_ENTRIES = 10_000  # directory entries scanned for one tool call
MAX_NAME = 255
MAX_BRACES = 64

_BRACES = re.compile(r"(?<![\\$])\{([^{},]*+,[^{}]*+)\}")


class Location(NamedTuple):
    written: str
    real: str


def locate(folder: str, given: str) -> Location:
    path = os.path.join(folder, given[: MAX_PATH + 1].replace("\0", "\ufffd"))
    return Location("/" + os.path.normpath(path).lstrip("/"), os.path.realpath(path))


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def may_be_within(path: str, folder: str) -> bool:
    """For restrictions, which must hold for every spelling that the file system takes."""
    return is_within(folded(path), folded(folder))


def find_repository(folder: Path) -> Path | None:
    """The top of the working tree that git finds from `folder`.

    None also where ordinary files may pose as a bare repository, whose configuration names programs to run.
    """
    for above in (folder, *folder.parents):
        if os.path.lexists(above / ".git"):
            return above
        if os.path.lexists(above / "HEAD"):
            break
    return None


class PathContext(NamedTuple):
    """The folders that paths and patterns are relative to."""

    root: Location
    directories: tuple[str, ...] = ()
    worktree: Worktree | None = None  # contains the root

    @property
    def home(self) -> Location:
        return locate("/", os.path.expanduser("~"))

    def contains(self, path: str) -> bool:
        return any(is_within(path, top) for top in (*self.root, *self.directories))

    def show(self, path: str) -> str:
        return next((os.path.relpath(path, root) for root in self.root if is_within(path, root)), path)

    def worktree_containing(self, path: str) -> str:
        """The top of the agent's worktree that contains `path`, whichever agent's; else empty."""
        folder = os.path.dirname(self.worktree.path) if self.worktree else f"{self.root.real}/{WORKTREES}"
        if not (spelled := folded(path)).startswith(inside := f"{folded(folder)}/"):
            return ""
        return path.rsplit("/", spelled.count("/", len(inside)))[0]

    def checkout(self) -> str:
        if self.worktree:
            return self.worktree.checkout
        root = Path(self.root.real)
        return str(next((top for top in (root, *root.parents) if os.path.lexists(top / ".git")), root))


def path_context(root: Path, directories: tuple[str, ...], worktree: Worktree | None) -> PathContext:
    return PathContext(locate("/", os.path.abspath(root)), directories, worktree)


class DirectoryScanner:
    """Lists directories, up to MAX_ENTRIES entries in all."""

    def __init__(self) -> None:
        self._left = MAX_ENTRIES
        self.listing = cache(
            lambda folder: list(self.entries(folder))
        )  # counts once, however many rules look

    @property
    def exhausted(self) -> bool:
        return self._left < 0

    def entries(self, folder: str) -> Iterator[os.DirEntry[str]]:
        with suppress(OSError, ValueError), os.scandir(folder) as entries:
            for entry in entries:
                self._left -= 1
                if self.exhausted:
                    return
                yield entry

    def expand(self, folder: str, pattern: str) -> list[str]:
        """Expands a glob in `folder` as the shell does."""
        found = [""]
        for step in pattern.split("/"):
            if len(step) > MAX_NAME:
                self._left = -1
                return []
            if has_wildcard(step):
                matches = _matcher(step)
                found = [
                    f"{path}{entry.name}/"
                    for path in found
                    for entry in self.entries(os.path.join(folder, path))
                    if matches(entry.name) and (entry.name[0] != "." or step[0] == ".")
                ]
            else:
                found = [f"{path}{unescape(step)}/" for path in found]
        return sorted(path[:-1] for path in found if os.path.lexists(os.path.join(folder, path[:-1])))


class PathPattern:
    """Matches a path and all below it. A deny or ask pattern (`restricts`) also follows links.

    A file in the agent's own worktree is matched as if it were in the checkout. With `restricts`, so is a
    file in any other worktree.
    """

    def __init__(self, text: str, context: PathContext, restricts: bool) -> None:
        self._context, self._restricts, self._checkout = context, restricts, cache(context.checkout)
        self._fold: Callable[[str], str] = folded if restricts else str
        bases: Iterable[str] = context.root
        is_home = text == "~" or text.startswith("~/")
        if restricts and context.worktree:
            bases = [*bases, workspace_of(context.worktree)]
        if text.startswith("//"):
            bases = ["/"]
        elif is_home:
            bases, text = context.home, text[1:]
        elif _matches_at_any_depth(text, restricts):
            text = f"**/{text}"
        steps = [step for step in text.split("/") if step not in ("", ".")]
        if restricts and steps[:1] == ["**"]:
            bases = [*bases, *context.directories]
        fixed = next((at for at, step in enumerate(steps) if has_wildcard(step)), len(steps))
        # `/home/me/x` is often meant as an absolute path. `/app/**` in the workspace /app is not.
        if restricts and text[:1] == "/" and fixed > is_within(context.root.real, f"/{''.join(steps[:1])}"):
            bases = bases if is_home else [*bases, "/"]
        tops = [locate(base, unescape("/".join(steps[:fixed]))) for base in bases]
        self._tops = {top.written for top in tops} | {top.real for top in tops if restricts}
        self.steps = [None if step == "**" else _matcher(self._fold(step)) for step in steps[fixed:]]

    def matches(self, path: str) -> bool:
        return len(self.steps) in self._progress(path)

    def tops(self, worktree: str) -> set[str]:
        """The paths before the first wildcard, and their counterparts in `worktree` if one is given."""
        if not worktree:
            return self._tops
        checkout = self._checkout()
        inside = (top for top in self._tops if is_within(top, checkout) and not is_within(top, worktree))
        return self._tops | {worktree + top[len(checkout) :] for top in inside}

    def may_match_below(self, folder: str) -> bool:
        """Whether a path below `folder` could match, whichever files exist."""
        tops = self.tops(self._context.worktree_containing(folder))
        return bool(self._progress(folder)) or any(may_be_within(top, folder) for top in tops)

    def matches_below(self, folder: str, scanner: DirectoryScanner) -> bool:
        """Whether a file below `folder` matches; also if there are too many to tell."""
        tops = self.tops(self._context.worktree_containing(folder))
        starts = {folder, *(top for top in tops if may_be_within(top, folder) and os.path.lexists(top))}
        pending = [(path, self._progress(path)) for path in starts]
        if any(len(self.steps) in progress for _, progress in pending):
            return True
        while pending:
            path, progress = pending.pop()
            if not progress or os.path.islink(path) or not os.path.isdir(path):
                continue
            for entry in scanner.listing(path):
                if len(self.steps) in (reached := self._advance(progress, self._fold(entry.name))):
                    return True
                if entry.is_dir(follow_symlinks=False):
                    pending.append((entry.path, reached))
            if scanner.exhausted:
                return True
        return False

    def _progress(self, path: str) -> set[int]:
        """Each possible count of the pattern's segments that `path` has matched."""
        progress: set[int] = set()
        for top, place in (map(self._fold, pair) for pair in self._places(path)):
            if is_within(place, top):
                reached = self._skipping({0})
                for name in filter(None, place[len(top) :].split("/")):
                    reached = self._advance(reached, name)
                progress |= reached
        return progress

    def _places(self, path: str) -> Iterator[tuple[str, str]]:
        """Pairs each of the pattern's base folders with each path that `path` counts as."""
        worktree = self._context.worktree_containing(path)
        is_own = self._context.worktree is not None and worktree == self._context.worktree.path
        for top in self._tops:
            if not is_own or is_within(top, worktree):
                yield top, path
            if is_own or (worktree and self._restricts):
                yield top, self._checkout() + path[len(worktree) :]

    def _advance(self, reached: set[int], name: str) -> set[int]:
        return self._skipping({after for at in reached for after in self._step(at, name)})

    def _step(self, at: int, name: str) -> list[int]:
        if at == len(self.steps) or not (matches := self.steps[at]):
            return [at]
        return [at + 1] if matches(name) else []

    def _skipping(self, reached: set[int]) -> set[int]:
        """`**` also stands for no folder at all."""
        for at, step in enumerate(self.steps):
            if step is None and at in reached:
                reached.add(at + 1)
        return reached


def anchor_pattern(text: str, folder: str, restricts: bool) -> str:
    """The absolute pattern that `text` stands for when it starts from `folder`."""
    if text == "~" or text.startswith(("//", "~/")):
        return text
    return f"/{escape_path(folder)}/{'**/' * _matches_at_any_depth(text, restricts)}{text}"


def _matches_at_any_depth(text: str, restricts: bool) -> bool:
    """A bare name does, as in .gitignore. In a restriction, so does one folder before a wildcard."""
    name, _, below = text.rstrip("/").partition("/")
    is_one_folder = restricts and name != "**" and has_wildcard(below.partition("/")[0])
    return name not in (".", "..", "") and (not below or is_one_folder)


def escape_path(path: str) -> str:
    return re.sub(r"[][*?\\()]", r"\\\g<0>", path)


def pattern_for(path: str, context: PathContext) -> str:
    """The pattern that matches `path`, and not others of that name."""
    shown = context.show(path)
    escaped = re.sub(r"\s\Z", r"[\g<0>]", escape_path(shown))
    return f"/{escaped}" if shown[0] == "/" else escaped if re.match(r"\w[^/]*/", shown) else f"./{escaped}"


def has_wildcard(pattern: str) -> bool:
    return bool(re.search(r"[*?[]", re.sub(r"(?s)\\.", "", pattern)))


def unescape(pattern: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", pattern)


def expand_braces(pattern: str) -> list[str]:
    done: list[str] = []
    pending = [pattern]
    while pending:
        text = pending.pop()
        if len(done) + len(pending) < MAX_BRACES and (found := _BRACES.search(text)):
            choices = found[1].split(",")[:MAX_BRACES]
            pending += [text[: found.start()] + choice + text[found.end() :] for choice in reversed(choices)]
        else:
            done.append(text)
    return done


@lru_cache(maxsize=1024)
def compile_wildcard(text: str) -> re.Pattern[str]:
    """Compiles a glob without folders, escapes or POSIX classes, which never backtracks exponentially."""
    from wcmatch import fnmatch  # most merge jobs match no wildcard

    escaped = re.sub(r"[\\^:]", r"\\\g<0>", text)
    sources, _ = fnmatch.translate(escaped, flags=fnmatch.DOTMATCH | fnmatch.CASE)
    return re.compile("".join(sources))  # `regex` would still see POSIX classes


def _matcher(step: str) -> Callable[[str], object]:
    step = re.sub(r"(?s)\\(.)|\[\^", lambda found: glob.escape(found[1]) if found[1] else "[!", step)
    return compile_wildcard(step).match


def split_folders(folder: str, pattern: str) -> tuple[str, str]:
    """Moves the folders that a pattern starts with to `folder`. They may be absolute, or be called `[id]`."""
    while "/" in pattern:
        head, _, tail = pattern.partition("/")
        step = os.path.expanduser(f"{head}/") if head in ("", "~") else os.path.join(folder, head)
        if not os.path.isdir(step):
            break
        folder, pattern = step, tail.lstrip("/")
    return folder, pattern
