"""The read_file, write_file, edit_file, notebook_edit and list_files tools."""

import io
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import anyio
from msgspec import Meta, Struct

from raider_worker.protocol.conversation import well_formed
from raider_worker.protocol.tool_calls import Result, ToolError
from raider_worker.system.patterns import Deadline, run_with_deadline
from raider_worker.tools import images
from raider_worker.tools.base import Tool
from raider_worker.tools.files import notebooks, pdfs, text_files
from raider_worker.tools.files.edit_matching import near_match, nearest_lines, whole_lines
from raider_worker.tools.files.notebooks import NotANotebookError, NotebookEdit
from raider_worker.tools.files.text_files import MAX_LINE
from raider_worker.tools.files.versions import TOO_LARGE, FileVersions, NewContents, Span, digest_of
from raider_worker.tools.files.walk import Walk
from raider_worker.tools.files.workspace import Workspace, workspace_tool

PAGE = 2000
LINE_PAGE = text_files.MAX_RESULT // 4  # characters, which take up to four bytes
MAX_LISTED = 1000
SMALL_FILE = 256 * 1024  # read on the event loop: quicker and smaller than a thread

FilePath = Annotated[str, Meta(description="Relative to the workspace, or absolute")]

READ = f"""Reads a text file. Each line comes after its number and a tab, which are not part of the file. \
Gives up to {PAGE} lines unless you set a limit, and says where to continue if there is more. \
Also shows a PNG, JPEG, GIF or WebP image, a PDF, or a notebook's cells (its raw lines if you set offset)."""
WRITE = """Creates a file, with any missing folders, or replaces all of one. Read all of an existing file \
first. For a change to part of a file, use edit_file."""
EDIT = """Replaces exact text in a file that you have read. old_string must occur once, unless replace_all \
is set: copy it with its indentation and without line numbers. An empty old_string creates a new file."""
LIST = "Lists one folder. Folders end in a slash. What .gitignore excludes is left out."
COLUMN = "To read a line that was cut: gives only the line at offset, from this character on"
PAGES = "Of a PDF, such as 3 or 1-5; or the first cell of a notebook"


class Read(Struct):
    path: FilePath
    offset: Annotated[int, Meta(ge=0, description="The first line to read, counting from 1")] | None = None
    limit: Annotated[int, Meta(ge=0, description="How many lines to read")] | None = None
    column: Annotated[int, Meta(ge=0, description=COLUMN)] | None = None
    pages: Annotated[str, Meta(description=PAGES)] | None = None


class Write(Struct):
    path: FilePath
    content: str


class Edit(Struct):
    path: FilePath
    old_string: str
    new_string: str
    replace_all: bool = False


class List(Struct):
    path: FilePath = "."


def file_tools(workspace: Workspace, file_versions: FileVersions | None = None) -> list[Tool]:
    files = _Files(workspace, file_versions or FileVersions())
    return [
        workspace_tool(workspace, "read_file", READ, Read, files.read, "read"),
        workspace_tool(workspace, "write_file", WRITE, Write, files.write, "write"),
        workspace_tool(workspace, "edit_file", EDIT, Edit, files.edit, "write"),
        workspace_tool(
            workspace, "notebook_edit", notebooks.EDIT_DESCRIPTION, NotebookEdit, files.edit_cell, "write"
        ),
        workspace_tool(workspace, "list_files", LIST, List, files.list, "read"),
    ]


class _Files:
    def __init__(self, workspace: Workspace, file_versions: FileVersions) -> None:
        self._workspace = workspace
        self._file_versions = file_versions

    async def read(self, arguments: Read) -> str | Result:
        path = self._workspace.for_reading(arguments.path)
        suffix, pages = path.suffix.lower(), _page_range(arguments.pages)
        if suffix == ".pdf" and path.is_file() and (shown := await self._read_pdf(path, pages)):
            return shown
        if suffix == ".ipynb" and arguments.offset is None and not arguments.column:
            with suppress(NotANotebookError):  # its lines then show what is wrong with it
                return await anyio.to_thread.run_sync(self._read_notebook, path, pages.start)
        if arguments.pages and suffix != ".ipynb":
            raise ToolError("pages is for a PDF or a notebook. For lines of text, use offset and limit.")
        try:
            return await self._read_text(path, arguments)
        except ToolError:  # every image has a NUL near its start, and so is refused as text
            if path.is_file():
                with suppress(images.NotAnImageError):
                    return await anyio.to_thread.run_sync(self._read_image, path, abandon_on_cancel=True)
            raise

    def _read_image(self, path: Path) -> Result:
        with _open_binary(path) as file:
            return images.show_image(self._workspace.show(path), file.read(images.MAX_FILE + 1))

    async def _read_pdf(self, path: Path, pages: range) -> Result | None:
        def read(clock: Deadline) -> Result | None:
            with _open_binary(path) as file:
                is_pdf = pdfs.MAGIC in file.read(1024)
                return pdfs.show_pdf(self._workspace.show(path), file, pages, clock) if is_pdf else None

        return await run_with_deadline(read, "Ask for fewer pages.")

    def _read_notebook(self, path: Path, first_cell: int) -> Result:
        with text_files.open_text_file(path) as file:
            if not (digest := digest_of(file)):
                raise NotANotebookError(TOO_LARGE)
            shown = notebooks.show_notebook(self._workspace.show(path), file.read(), first_cell)
        self._file_versions.note(self._name(path), digest, ())  # write_file would lose what is not shown
        return shown

    async def _read_text(self, path: Path, arguments: Read) -> str:
        def read(clock: Deadline) -> tuple[str, str, list[Span]]:
            with text_files.open_text_file(path) as file:
                digest, first = digest_of(file), arguments.offset or 1
                with text_files.as_text(file) as lines:
                    if arguments.column:
                        return digest, *_rest_of_line(lines, first, arguments.column, clock)
                    return digest, *_page(lines, first, arguments.limit or PAGE, clock)

        if path.is_file() and path.stat().st_size > SMALL_FILE:
            advice = "Use bash with tail or sed to reach that part of the file."
            digest, page, shown = await run_with_deadline(read, advice)
        else:
            digest, page, shown = read(Deadline())
        if digest:
            self._file_versions.note(self._name(path), digest, shown)
        return page

    async def write(self, arguments: Write) -> str:
        def revise(old: bytes | None) -> NewContents:
            try:
                before = (old or b"").decode()
            except UnicodeDecodeError:
                raise ToolError(
                    f"{arguments.path} is not UTF-8, and rewriting it would change its encoding. "
                    "Use edit_file, which keeps the other bytes, or convert it with iconv first."
                ) from None
            return NewContents(text_files.in_style_of(before, well_formed(arguments.content)).encode())

        return await self._change(arguments.path, revise)

    async def edit(self, arguments: Edit) -> Result:
        notes: list[str] = []
        lines: list[tuple[str, str]] = []
        done = await self._change(arguments.path, lambda old: _edited(old, arguments, notes, lines))
        return Result(well_formed("\n".join([done, *notes])), edited_lines=tuple(lines))

    async def edit_cell(self, arguments: NotebookEdit) -> str:
        cell_id = ""

        def revise(old: bytes | None) -> NewContents:
            nonlocal cell_id
            if old is None:
                raise ToolError(f"File does not exist: {arguments.path}")
            new, cell_id = notebooks.edit_notebook(old, arguments)
            return NewContents(new, ())

        return f"{await self._change(arguments.path, revise)}: {arguments.edit_mode} of cell {cell_id}"

    async def list(self, arguments: List) -> str:
        folder = self._workspace.for_reading(arguments.path)

        def listing(clock: Deadline) -> str:
            walk = Walk(self._workspace, folder, clock)
            entries = walk.children()
            rows = [entry.name + "/" * os.path.isdir(entry) for entry in entries[:MAX_LISTED]]
            if len(entries) > MAX_LISTED:
                rows.append(f"[{len(entries) - MAX_LISTED} more. Use glob to pick files by name.]")
            return "\n".join(rows) or f"No files.{walk.note_on_ignored()}{walk.note_on_hidden()}"

        return await run_with_deadline(listing, "Use glob to pick files by name.")

    async def _change(self, given: str, revise: Callable[[bytes | None], NewContents]) -> str:
        path = self._workspace.for_writing(given)
        if given.endswith("/") or os.path.isdir(path):
            raise ToolError(f"{given} names a directory, not a file.")
        created = await anyio.to_thread.run_sync(self._file_versions.change, self._name(path), path, revise)
        return f"{'Created' if created else 'Updated'} {self._workspace.show(path)}"

    def _name(self, path: Path) -> str:
        """The file's key in the journal. A relative path stays valid if the workspace moves."""
        return well_formed(self._workspace.show(path))


def _open_binary(path: Path) -> io.BufferedReader:
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb")


def _page_range(text: str | None) -> range:
    if not text:
        return range(1, sys.maxsize)
    found = re.fullmatch(r"([1-9]\d{0,8})(?:-([1-9]\d{0,8}))?", text.replace(" ", ""))
    if not found or not (pages := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise ToolError("pages must be one number or a rising range, counting from 1, such as 3 or 1-5.")
    return pages


def _page(file: io.TextIOWrapper, first: int, limit: int, clock: Deadline) -> tuple[str, list[Span]]:
    """Returns the numbered lines, and the spans of the file that they show."""
    rows: list[str] = []
    shown: list[Span] = []
    notes, cut = [], []
    number = size = position = start = 0  # `start` is where the current span began
    while line := file.readline(MAX_LINE + 1):
        number += 1
        is_whole = line[-1] == "\n"
        if number >= first:
            row = f"{number}\t{line[:-1] if is_whole else text_files.clip(line)}"
            size += (len(row) if row.isascii() else text_files.size_of(row)) + 1
            if len(rows) == limit or size > text_files.MAX_RESULT:
                notes.append(f"[The file has more lines. Continue with offset={number}.]")
                break
            rows.append(row)
        is_cut = not is_whole and len(line) > MAX_LINE
        if is_cut and rows:
            shown.append((start, position + MAX_LINE))
            cut.append(number)
        position += len(line) if is_whole else len(line) + _skip_line(file, clock)
        if is_cut or not rows:
            start = position
    if start < position:
        shown.append((start, position))
    if not rows:
        ending = f"[The file ends at line {number}, before offset {first}.]"
        return ending if number else "[The file is empty.]", []
    if cut:
        notes.insert(
            0, f"[To read the rest of a cut line, use for example offset={cut[0]}, column={MAX_LINE + 1}.]"
        )
    page = "\n".join(rows)
    if well_formed(page) != page:
        notes.append("[The file is not valid UTF-8. Bytes that could not be decoded are shown as \ufffd.]")
    return "\n".join([page, *notes]), shown


def _rest_of_line(
    file: io.TextIOWrapper, number: int, column: int, clock: Deadline
) -> tuple[str, list[Span]]:
    position = 0
    for _ in range(number - 1):
        if not (length := _skip_line(file, clock)):
            break
        position += length
    start = position + column - 1
    while position < start and clock.check() and (piece := file.readline(min(start - position, 65536))):
        position += len(piece)
        if piece.endswith("\n"):
            return f"[Line {number} ends before column {column}.]", []
    if not (piece := file.readline(LINE_PAGE)):
        return f"[The file ends before column {column} of line {number}.]", []
    row = f"{number}\t" + piece.removesuffix("\n")
    if len(piece) == LINE_PAGE and not piece.endswith("\n"):
        row += f"\n[The line is longer. Continue with offset={number}, column={column + LINE_PAGE}.]"
    return row, [(start, start + len(piece))]


def _skip_line(file: io.TextIOWrapper, clock: Deadline) -> int:
    """The length of the rest of the line, which may be gigabytes."""
    length = 0
    while clock.check() and (piece := file.readline(65536)):
        length += len(piece)
        if piece.endswith("\n"):
            break
    return length


def _edited(
    contents: bytes | None, edit: Edit, notes: list[str], lines: list[tuple[str, str]]
) -> NewContents:
    """Adds notes for the model to `notes`, and the lines before and after to `lines`."""
    if not edit.old_string:
        if contents:
            raise ToolError(f"An empty old_string creates a file, but {edit.path} exists and is not empty.")
        return NewContents(well_formed(edit.new_string).encode())
    if contents is None:
        raise ToolError(f"File does not exist: {edit.path}")
    old, new = (text_files.with_lf(well_formed(string)) for string in (edit.old_string, edit.new_string))
    before = contents.decode("utf-8", "surrogateescape")
    plain = text_files.with_lf(before)
    if old != new and old not in plain:
        if not (near := near_match(plain, old, new)):
            problem = f"String to replace not found in {edit.path}. It must match exactly, spaces included."
            nearest = nearest_lines(plain, old)
            raise ToolError(f"{problem} The nearest text is:\n{nearest}" if nearest else problem)
        old, new = near
        notes.append("[old_string matched only apart from quotes, spaces or line numbers.]")
    if old == new:
        raise ToolError("old_string and new_string are the same, so there is nothing to change.")
    if not new.isascii() and well_formed(before) != before:
        raise ToolError(f"{edit.path} is not UTF-8, so only ASCII can be added. Convert it with iconv first.")
    count = plain.count(old)
    if not edit.replace_all and plain.find(old, plain.find(old) + 1) >= 0:  # overlapping ones count too
        raise ToolError(
            f"old_string occurs {max(count, 2)} times in {edit.path}. "
            "Add surrounding lines to single one out, or set replace_all."
        )
    if count * len(new) > text_files.MAX_FILE:
        raise ToolError(TOO_LARGE)
    has_bom = plain.startswith(text_files.BOM)  # which read_file does not count
    lines += whole_lines(plain, old, new)
    places = text_files.positions(plain, old)
    after = text_files.replace_keeping_endings(before, old, new).encode("utf-8", "surrogateescape")
    return NewContents(after, [(at + len(old) - has_bom, len(new) - len(old)) for at in places])
