"""The glob and grep tools."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import regex
from msgspec import Meta, Struct, field

from raider_worker.permissions.paths import split_folders
from raider_worker.protocol.tool_calls import ToolError
from raider_worker.system.patterns import Deadline, compile_globs, compile_regex, run_with_deadline
from raider_worker.tools.base import Tool
from raider_worker.tools.files import text_files
from raider_worker.tools.files.line_matching import mark_across_lines, mark_lines
from raider_worker.tools.files.prefilter import prefilter
from raider_worker.tools.files.ripgrep import possible_matches
from raider_worker.tools.files.text_files import MAX_FILE, MAX_LINE
from raider_worker.tools.files.walk import Folder, Walk
from raider_worker.tools.files.workspace import Workspace, workspace_tool

MAX_ROWS = 250
MAX_CONTEXT = 1000
ADVICE = "Search a smaller folder, or simplify the pattern: nested repeats such as (a+)+ can be very slow."

# Any other type is taken as a file extension.
TYPES = {
    "c": "c,h",
    "cpp": "cpp,cc,cxx,hpp,hh,hxx,h",
    "csharp": "cs",
    "elixir": "ex,exs",
    "haskell": "hs,lhs",
    "html": "html,htm",
    "javascript js": "js,jsx,mjs,cjs",
    "kotlin": "kt,kts",
    "markdown md": "md,markdown,mdx",
    "perl": "pl,pm,t,pod",
    "python py": "py,pyi",
    "ruby": "rb,gemspec,rake",
    "rust": "rs",
    "shell sh": "sh,bash,zsh",
    "typescript ts": "ts,tsx,mts,cts",
    "yaml yml": "yaml,yml",
}

GLOB = f"""Finds files by path, newest first, up to {MAX_ROWS}. `*` stays within a folder and `**` crosses \
folders, as in `src/**/*.{{js,ts}}`. What .gitignore excludes is left out."""
GREP = """Searches the contents of files with a regular expression, in Perl's syntax. Gives the paths of the \
files that match, or with output_mode the lines or their count. Leaves out what .gitignore excludes, \
binary files and files over 10 MB."""

Where = Annotated[str, Meta(description="Where to search; the whole workspace by default")]
_CONTEXT = "Lines of context: After, Before, or both (C)"
Context = Annotated[int, Meta(ge=0, le=MAX_CONTEXT, description=_CONTEXT)]


class Glob(Struct):
    pattern: str
    path: Where = "."


class Grep(Struct):
    pattern: str
    path: Where = "."
    glob: Annotated[str, Meta(description="Only these files, as in *.{js,ts}; a leading ! excludes")] = ""
    type: Annotated[str, Meta(description="Only files of this language, as in py or rust")] = ""
    output_mode: Literal["files_with_matches", "content", "count"] = "files_with_matches"
    ignore_case: Annotated[bool, Meta(description="Ignore case")] = field(default=False, name="-i")
    numbers: Annotated[bool, Meta(description="Show line numbers")] = field(default=True, name="-n")
    after: Context | None = field(default=None, name="-A")
    before: Context | None = field(default=None, name="-B")
    around: Context = field(default=0, name="-C")
    multiline: Annotated[bool, Meta(description="A match may span lines, and . matches a newline")] = False
    head_limit: Annotated[int, Meta(ge=0, description="The most rows to return; 0 for all that fit")] = (
        MAX_ROWS
    )
    offset: Annotated[int, Meta(ge=0, description="How many rows to skip")] = 0


def search_tools(workspace: Workspace, ripgrep: Callable[[], str | None] = lambda: None) -> list[Tool]:
    """`ripgrep` finds that program, which only makes grep faster."""

    async def glob(arguments: Glob) -> str:
        return await run_with_deadline(partial(_glob, workspace, arguments), ADVICE)

    async def grep(arguments: Grep) -> str:
        return await run_with_deadline(
            lambda clock: _Search(workspace, arguments, clock, ripgrep()).result(), ADVICE
        )

    return [
        workspace_tool(workspace, "glob", GLOB, Glob, glob, "read"),
        workspace_tool(workspace, "grep", GREP, Grep, grep, "read"),
    ]


def _glob(workspace: Workspace, arguments: Glob, clock: Deadline) -> str:
    folder, rest = split_folders(str(workspace.for_reading(arguments.path)), arguments.pattern)
    start = workspace.for_reading(folder)
    pattern = compile_globs([rest])
    walk = Walk(workspace, start, clock)

    found: list[tuple[float, str, Folder]] = []
    for each in walk.folders(float("inf") if "**" in rest else rest.count("/")):
        for path in each.files:
            if clock.finds(pattern, walk.relative(path)):
                try:
                    found.append((-os.lstat(path).st_mtime, path, each))
                except OSError:
                    continue  # gone or out of reach; an error would name a file that may be hidden
    shown = (path for _, path, each in sorted(found) if walk.shows(each, path))
    rows = [workspace.show(Path(path)) for path in islice(shown, MAX_ROWS + 1)]
    if len(rows) > MAX_ROWS:
        rows[-1] = "[More files match. Narrow the pattern or the path.]"
    return ("\n".join(rows) or f"No files found.{walk.note_on_ignored()}") + walk.note_on_hidden()


class _Search:
    """One grep. Rows are made on demand, so it reads no further than the page asked for."""

    def __init__(self, workspace: Workspace, arguments: Grep, clock: Deadline, ripgrep: str | None) -> None:
        self._ripgrep = ripgrep
        self._workspace, self._arguments, self._clock = workspace, arguments, clock
        flags = regex.DOTALL * arguments.multiline | regex.IGNORECASE * arguments.ignore_case
        self._pattern = compile_regex(arguments.pattern, regex.MULTILINE | flags)
        self._start = workspace.for_reading(arguments.path)
        self._walk = Walk(workspace, self._start, clock)
        self._before = arguments.around if arguments.before is None else arguments.before
        self._after = arguments.around if arguments.after is None else arguments.after
        self._shown_any = False
        self._too_large = 0

    def result(self) -> str:
        offset, limit = self._arguments.offset, self._arguments.head_limit
        rows: list[str] = []
        size = total = 0
        for total, row in enumerate(self._rows(), 1):
            if total > offset:
                size += text_files.size_of(row) + 1
                if (limit and len(rows) == limit) or size > text_files.MAX_RESULT:
                    rows.append(f"[There is more. Continue with offset={total - 1}.]")
                    break
                rows.append(row)
        if not total:
            rows.append(f"No matches found.{self._walk.note_on_ignored()}")
        elif not rows:
            rows.append(f"[The results end at row {total}, before offset {offset}.]")
        if self._too_large:
            rows.append(f"[Not searched, as over {MAX_FILE >> 20} MB: {self._too_large} files. Use bash.]")
        return "\n".join(rows) + self._walk.note_on_hidden()

    def _rows(self) -> Iterator[str]:
        if not self._start.is_dir():
            yield from self._rows_of(self._start)
            return
        is_wanted = self._file_filter()
        folders = self._walk.folders(regular_files=True)
        for folder in self._narrowed(each for each in folders if any(map(is_wanted, each.files))):
            for path in folder.files:
                if is_wanted(path) and self._walk.shows(folder, path):
                    with suppress(ToolError, PermissionError):  # binary, gone or unreadable
                        yield from self._rows_of(Path(path))

    def _narrowed(self, folders: Iterator[Folder]) -> Iterator[Folder]:
        arguments, multiline = self._arguments, self._arguments.multiline
        pattern = prefilter(arguments.pattern, ignore_case=arguments.ignore_case, multiline=multiline)
        if pattern and self._ripgrep:
            return possible_matches(self._ripgrep, pattern, folders, self._clock, multiline=multiline)
        return folders

    def _file_filter(self) -> Callable[[str], bool]:
        given, kind = self._arguments.glob, self._arguments.type.lower().lstrip(".")
        globs = regex.findall(r"(?:\{[^{}]*\}|\[[^][]*\]|[^\s,])+", given)  # several, as in "*.js, *.ts"
        # One with a slash may start at the searched folder or at the root; one without matches any name.
        prefix = f"{self._workspace.show(self._start)}/"

        def anywhere(glob: str) -> str:
            if "/" not in glob.rstrip("/"):
                glob = f"**/{glob}"
            glob = glob.removeprefix(f"{self._workspace.root}/").removeprefix("./").removeprefix(prefix)
            return f"{glob}**" if glob.endswith("/") else glob

        wanted = compile_globs([anywhere(glob) for glob in globs if glob[0] != "!"] or ["**"])
        excluded = [anywhere(glob[1:]) for glob in globs if glob[0] == "!"]
        unwanted = compile_globs(excluded + [f"{glob}/**/*" for glob in excluded])
        extensions = next((found for names, found in TYPES.items() if kind in names.split()), kind)
        endings = tuple(f".{extension}" for extension in extensions.split(",")) if kind else ""
        finds = self._clock.finds

        def fits_globs(path: str) -> bool:
            return finds(wanted, path) and not finds(unwanted, path)

        return lambda path: path.endswith(endings) and (not globs or fits_globs(self._walk.relative(path)))

    def _rows_of(self, path: Path) -> Iterator[str]:
        with text_files.as_text(text_files.open_text_file(path)) as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE:
                self._too_large += 1
                return
            mark = mark_across_lines if self._arguments.multiline else mark_lines
            lines = mark(file, self._pattern, self._clock)
            if self._arguments.output_mode == "content":
                yield from self._content(self._workspace.show(path), lines)
            elif self._arguments.output_mode == "count":
                if count := sum(matches for _, matches in lines):
                    yield f"{self._workspace.show(path)}:{count}"
            elif any(matches for _, matches in lines):
                yield self._workspace.show(path)

    def _excerpt(self, line: str) -> str:
        """Cuts a long line to the part around its first match."""
        found = self._clock.search(self._pattern, line) if len(line) > MAX_LINE else None
        if not found or found.end() <= MAX_LINE:
            return text_files.clip(line)
        start = max(0, found.start() - MAX_LINE // 4)
        return f"[from column {start + 1}] {text_files.clip(line[start:])}"

    def _content(self, name: str, lines: Iterable[tuple[str, bool]]) -> Iterator[str]:
        """As grep prints it: `:` marks a match, `-` its context and `--` a gap."""
        waiting: deque[tuple[int, str, str]] = deque(maxlen=self._before + 1)
        show_until, last_shown = 0, -1
        for number, (line, matches) in enumerate(lines, 1):
            waiting.append((number, ":" if matches else "-", self._excerpt(line)))
            if matches:
                show_until = number + self._after
            while waiting and number <= show_until:
                at, mark, shown = waiting.popleft()
                if self._shown_any and at != last_shown + 1 and (self._before or self._after):
                    yield "--"
                self._shown_any, last_shown = True, at
                yield f"{name}{mark}{at}{mark}{shown}" if self._arguments.numbers else f"{name}{mark}{shown}"
