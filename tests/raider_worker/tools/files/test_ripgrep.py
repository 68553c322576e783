"""Ripgrep changes how much grep reads, and never what it finds."""

import random

import pytest

from raider_worker.protocol.tool_calls import ToolError
from raider_worker.system.patterns import compile_regex
from raider_worker.tools.files import ripgrep, text_files
from raider_worker.tools.files.search import search_tools
from raider_worker.tools.files.workspace import Workspace
from tests.raider_worker.tools.files.test_search import create_files
from tests.support.model import Reply
from tests.support.programs import NOT_UTF8, need
from tests.support.tools import Caller

PIECES = [*"aabksi1_ -{}\n\n\réÉ\u212a\u017f\u0130\u0131\u0663\u00a0\x1c", "\r\n", "\udce9", "\ufeff"]
SYNTAX = r"""\b \b \B \w \W \s \S \d \n \A \Z \. \x61 \xe9 \p{Lu} \1 \K \h {} {2} {1,} {0,2} {,2} {e<=1}
*? ++ [ab] [^a] []a] [[:alpha:]] [a&&b] [\s\S] (a|b) (?:^a) (?=a) (?<!b) (?!\s) (?i) (?>k+)"""
TOKENS = [*"aabbksiI1 é.^^$$|*+?-}\n", *SYNTAX.split()]


@pytest.fixture
def rg():
    program = str(need("rg") / "rg")
    return lambda: program


@pytest.fixture
def opened(monkeypatch):
    names, open_text_file = [], text_files.open_text_file
    monkeypatch.setattr(
        text_files, "open_text_file", lambda path: names.append(path.name) or open_text_file(path)
    )
    return names


async def test_random_patterns_find_the_same_in_random_files(tmp_path, rg):
    pick = random.Random(0)
    texts = ("".join(pick.choices(PIECES, k=pick.randrange(7))) for _ in range(40))
    files = {str(number): text.encode("utf-8", "surrogateescape") for number, text in enumerate(texts)}
    alone, helped = create_files(tmp_path, files), create_files(tmp_path, {}, rg)
    for _ in range(80):
        pattern = "".join(pick.choices(TOKENS, k=pick.randrange(1, 5)))
        try:
            compile_regex(pattern)
        except ToolError:
            continue
        asked = {"pattern": pattern, "-i": pick.random() < 0.3, "multiline": pick.random() < 0.3}
        assert await helped.ok("grep", **asked) == await alone.ok("grep", **asked), asked


@pytest.mark.parametrize("pattern", ["^hit", r"\bhit\b", "(?i)HIT$", r"(?<!x)h[i-k]t(?!s)\W?\Z|none"])
async def test_only_files_that_may_match_are_read(tmp_path, rg, opened, monkeypatch, pattern):
    monkeypatch.setattr(ripgrep, "FIRST_BATCH", 1)
    files = {f"{folder}/miss": "white" * ("|" not in pattern) for folder in "abcdefgh"}
    tools = create_files(tmp_path, files | {"a/one": "x\rhit", f"h/-t\nwo{NOT_UTF8}": "\ufeffhit\r\n"}, rg)
    assert (await tools.ok("grep", pattern=pattern)).startswith("a/one\nh/-t\nwo")
    assert len(opened) == 2


async def test_a_late_nul_does_not_end_the_search_and_utf_16_is_not_decoded(tmp_path, rg):
    files = {"late": b"x\n" * 50_000 + b"\0\nhit\n", "wide": "hit".encode("utf-16"), "odd": b"\xff\xfehit"}
    for multiline in (False, True):
        assert (
            await create_files(tmp_path, files, rg).ok("grep", pattern="hit\n?", multiline=multiline)
            == "late\nodd"
        )


@pytest.mark.parametrize("mode", ["files_with_matches", "content", "count"])
async def test_a_hidden_file_shows_in_no_row_or_count(tmp_path, rg, mode):
    huge = b"hit\n" * (text_files.MAX_FILE // 3)
    create_files(
        tmp_path, {".gitignore": "*.log", "key": "hit", "key.log": "hit", "key.big": huge, "a.log": ""}
    )
    tools = Caller(search_tools(Workspace(tmp_path, hidden=lambda path: "/key" in path), rg))
    result = await tools.ok("grep", pattern="hit", output_mode=mode)
    assert result == "No matches found. Left out by .gitignore: 1 files or folders."


@pytest.mark.parametrize(
    "script", ["#!/bin/sh\necho broken >&2; exit 2", "#!/bin/sh\nexec sleep 600", "no program"]
)
async def test_a_ripgrep_that_fails_or_hangs_changes_nothing(tmp_path, monkeypatch, script):
    monkeypatch.setattr(ripgrep, "SECONDS", 0.05)
    (tmp_path / "rg").write_text(script)
    (tmp_path / "rg").chmod(0o755)
    tools = create_files(tmp_path / "root", {"a": "hit", "b": ""}, lambda: str(tmp_path / "rg"))
    assert await tools.ok("grep", pattern="hit") == "a"


def test_an_agent_runs_the_users_ripgrep_and_not_the_workspaces(world, model):
    for folder in (world.root, world.home):
        (folder / "rg").write_text(f'#!/bin/sh\necho "$RIPGREP_CONFIG_PATH" > {folder}/ran\n')
        (folder / "rg").chmod(0o755)
    world.write("notes", "a needle")
    replies = iter([Reply(calls=[("grep", {"pattern": "needle"})]), "done"])
    server = model(lambda _: next(replies))
    path = f"{world.root}:.:{world.home}:{world.env['PATH']}"
    world.hall("run", "Search", env={"PATH": path, "RIPGREP_CONFIG_PATH": "notes"})
    assert "notes" in server.requests[-1].last
    assert (world.home / "ran").read_text() == "\n" and not (world.root / "ran").exists()
