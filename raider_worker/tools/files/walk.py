"""Walks a folder, skipping what git ignores."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import regex

from raider_worker.permissions.paths import MAX_PATH
from raider_worker.protocol.tool_calls import ToolError
from raider_worker.system.patterns import Deadline, Pattern, compile_globs
from raider_worker.system.state_paths import HALL, IN_GIT, SESSIONS
from raider_worker.system.worktree_bounds import WORKTREES
from raider_worker.tools.files.text_files import as_text, open_text_file
from raider_worker.tools.files.workspace import Workspace

VERSION_CONTROL = frozenset({".git", ".hg", ".svn", ".jj", ".bzr"})
STATE = (f"/{HALL}/", f"/{SESSIONS}/", f"/.git/{IN_GIT}/")
MAX_IGNORE_FILE = 64 * 1024


class IgnoreRule(NamedTuple):
    """Consecutive lines of an ignore file that have the same flags, compiled into one pattern."""

    ignores: bool  # False after `!`
    anchored: bool  # matches the path from the ignore file's folder, and not just the name
    folders_only: bool
    pattern: Pattern
    is_quick: bool  # it has too few stars to run away, so it needs no time limit, which is costly


# Each folder, with its final slash, and its rules; deepest first.
Layers = tuple[tuple[str, tuple[IgnoreRule, ...]], ...]


class Folder(NamedTuple):
    path: str
    files: list[str]  # their absolute paths, sorted; also those that are ignored or hidden
    layers: Layers


class Walk:
    """Leaves out version control, the Hall's state and what is ignored or hidden. Follows no symbolic link.

    `start` is walked even if it is ignored, since it was asked for by name. So is one in an agent's worktree.
    """

    def __init__(self, workspace: Workspace, start: Path, clock: Deadline) -> None:
        self._hidden, self._may_hide_below = workspace.hidden, workspace.may_hide_below
        self._root = workspace.root if start.is_relative_to(workspace.root) else start
        if worktree := regex.match(rf"(?s).*/{regex.escape(WORKTREES)}/[^/]+", str(start)):
            self._root = max(self._root, Path(worktree[0]))  # the deeper one
        self._prefix = len(os.path.join(self._root, "")) - 1
        self._start = start
        self._clock = clock
        self._start_size = len(os.path.join(start, ""))
        self._ignored = 0  # not counting the files of `_under_rules`
        self._under_rules: list[Folder] = []
        if self._is_state(str(start)):
            raise ToolError(f"{start} is the Hall's own state, which is never searched.")
        if not start.exists():
            raise ToolError(f"Path does not exist: {start}")

    def children(self) -> list[os.DirEntry[str]]:
        entries, layers = self._scan(str(self._start), self._inherited())
        kept = (entry for entry in entries if self._keeps(entry.path, _is_folder(entry), layers))
        return sorted(kept, key=lambda entry: entry.name)

    def folders(self, depth: float = float("inf"), *, regular_files: bool = False) -> Iterator[Folder]:
        """Those at most `depth` down. Rules are slow, so ask `shows` only about the files that you want."""
        pending = [(str(self._start), 0, self._inherited())]
        while pending:
            path, level, layers = pending.pop()
            try:
                entries, layers = self._scan(path, layers)
            except OSError as error:
                if not level or isinstance(error, TimeoutError):
                    raise
                continue  # unreadable, gone, or its path is too long
            files = [entry.path for entry in entries if entry.is_file(follow_symlinks=False)]
            rest = (
                [e for e in entries if not e.is_file(follow_symlinks=False)]
                if len(files) < len(entries)
                else []
            )
            special = [entry.path for entry in rest if not _is_folder(entry)]
            if layers:
                self._under_rules.append(Folder(path, files + special, layers))
            below = [e.path for e in rest if _is_folder(e) and self._keeps(e.path, True, layers)]
            if level < depth:
                pending += [(each, level + 1, layers) for each in sorted(below, reverse=True)]
            yield Folder(path, sorted(files if regular_files else files + special), layers)

    def shows(self, folder: Folder, file: str) -> bool:
        return not (self._is_ignored(file, False, folder.layers) or self._is_closed(file))

    def relative(self, path: str) -> str:
        return path[self._start_size :]

    def note_on_hidden(self) -> str:
        """The same whether or not a hidden file exists or matches."""
        applies = self._start.is_dir() and self._may_hide_below(str(self._start))
        return "\n[A Read rule applies in this folder. Any files that it covers are left out.]" * applies

    def note_on_ignored(self) -> str:
        folders = filter(self._may_ignore_files, self._under_rules)
        files = ((file, folder.layers) for folder in folders for file in folder.files)
        count = self._ignored + sum(
            self._is_ignored(file, False, layers) and not self._is_closed(file) for file, layers in files
        )
        return f" Left out by .gitignore: {count} files or folders." if count else ""

    def _may_ignore_files(self, folder: Folder) -> bool:
        """Most folders have no ignored file, which this shows far faster than a check of each."""
        self._clock.check()
        for top, rules in folder.layers:
            for rule in rules:
                if rule.ignores and not rule.folders_only:
                    cut = len(top if rule.anchored else os.path.join(folder.path, ""))
                    if any(map(self._matcher(rule), [file[cut:] for file in folder.files])):
                        return True
        return False

    def _matcher(self, rule: IgnoreRule) -> Callable[[str], object]:
        return rule.pattern.match if rule.is_quick else partial(self._clock.finds, rule.pattern)

    def _scan(self, folder: str, layers: Layers) -> tuple[list[os.DirEntry[str]], Layers]:
        self._clock.check()
        with os.scandir(folder) as listing:
            entries = list(listing)
        has_rules = any(
            entry.name.lower() in (".git", ".gitignore") for entry in entries if entry.name[0] == "."
        )
        return entries, _with_rules_of(folder, layers) if has_rules else layers

    def _keeps(self, path: str, is_folder: bool, layers: Layers) -> bool:
        if self._is_closed(path):
            return False
        is_ignored = self._is_ignored(path, is_folder, layers)
        self._ignored += is_ignored
        return not is_ignored

    def _is_closed(self, path: str) -> bool:
        return os.path.basename(path) in VERSION_CONTROL or self._is_state(path) or self._hidden(path)

    def _inherited(self) -> Layers:
        """The rules of the folders above `start`, from the top of its repository or else from the root."""
        line = [self._start, *self._start.parents]
        top = next((folder for folder in line if os.path.lexists(folder / ".git")), self._root)
        layers: Layers = ()
        for folder in reversed(line[: line.index(top)]):
            layers = _with_rules_of(str(folder.parent), layers)
            if self._is_ignored(str(folder), True, layers):
                layers = ()
        return layers

    def _is_ignored(self, path: str, is_folder: bool, layers: Layers) -> bool:
        self._clock.check()
        name = path.rpartition("/")[2]
        for folder, rules in layers:
            for rule in rules:
                subject = path[len(folder) :] if rule.anchored else name
                if (is_folder or not rule.folders_only) and self._matcher(rule)(subject):
                    return rule.ignores
        return False

    def _is_state(self, path: str) -> bool:
        below_root = f"{path[self._prefix :]}/"  # the root itself may be a worktree inside the state
        return any(state in below_root for state in STATE)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)


def _with_rules_of(folder: str, layers: Layers) -> Layers:
    if os.path.lexists(os.path.join(folder, ".git")):
        layers = ()  # a repository inside another has only its own rules
    for path in (_repository(folder) / "info/exclude", Path(folder, ".gitignore")):
        with suppress(ToolError, OSError), as_text(open_text_file(path)) as file:
            text = file.read(MAX_IGNORE_FILE)
            whole_lines = text.rpartition("\n")[0] if file.read(1) else text
            layers = ((os.path.join(folder, ""), _parse(whole_lines)), *layers)
    return layers


def _repository(folder: str) -> Path:
    """In a worktree `.git` is a file, and the folder that it names leads on to the shared one."""
    found = Path(folder, ".git")
    if os.path.isfile(found):
        with suppress(ToolError, OSError):
            found = Path(folder, _first_line(found).removeprefix("gitdir: "))
            found /= _first_line(found / "commondir")
    return found


def _first_line(path: Path) -> str:
    with as_text(open_text_file(path)) as file:
        return file.readline(MAX_PATH).rstrip("\n")


@lru_cache(maxsize=16)
def _parse(text: str) -> tuple[IgnoreRule, ...]:
    """The rules, last first: the last line that matches decides."""
    lines = [regex.sub(r"(?<![\\ ]) +$", "", line) for line in text.split("\n")]
    rules = []
    for negated, run in groupby(filter(_is_rule, reversed(lines)), lambda line: line.startswith("!")):
        kinds: dict[tuple[bool, bool], list[str]] = {}
        for line in run:
            glob = line.removeprefix("!").removesuffix("/")
            glob = regex.sub(r"^\*\*/(?=[^/*]+$)", "", glob)  # a bare name matches at any depth, and faster
            kind = kinds.setdefault(("/" in glob, line.endswith("/")), [])
            # To git, `a/**` is what is inside a, and not a itself.
            kind.append((f"{glob}/*" if glob.endswith("/**") else glob).removeprefix("/"))
        rules += [
            IgnoreRule(not negated, *kind, compile_globs(globs, braces=False), all(map(_is_quick, globs)))
            for kind, globs in kinds.items()
        ]
    return tuple(rules)


def _is_quick(glob: str) -> bool:
    return glob.replace("**", "*", 1).count("*") < 2


def _is_rule(line: str) -> bool:
    escapes_nothing = (len(line) - len(line.rstrip("\\"))) % 2
    return 0 < len(line) < MAX_PATH and line[0] != "#" and not escapes_nothing
