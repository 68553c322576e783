import os
import random
import subprocess
import threading

import anyio
import pytest

from raider_worker.protocol.tool_calls import ToolError
from raider_worker.system import patterns
from raider_worker.tools.files.search import search_tools
from raider_worker.tools.files.text_files import MAX_FILE, MAX_RESULT
from raider_worker.tools.files.workspace import Workspace
from tests.support.programs import need
from tests.support.tools import Caller, until


@pytest.fixture(params=["alone", "with ripgrep"])
def ripgrep(request):
    program = str(need("rg") / "rg") if request.param == "with ripgrep" else None
    return lambda: program


def create_files(root, files, ripgrep=lambda: None):
    for name, contents in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return Caller(search_tools(Workspace(root), ripgrep))


async def found(tools, name, **arguments):
    return sorted((await tools.ok(name, **arguments)).split("\n"))


SOURCES = dict.fromkeys(["a.py", "b.ts", "src/c.py", "src/[id]/d.tsx", "src/x/.e.py"], "hit\n")


@pytest.mark.parametrize(
    ("pattern", "path", "expected"),
    [
        ("*.py", ".", "a.py"),
        ("**/*.py", ".", "a.py src/c.py src/x/.e.py"),
        ("./*.{py,ts}", ".", "a.py b.ts"),
        ("*/*.py", ".", "src/c.py"),
        ("*.py", "src", "src/c.py"),
        ("src/[id]/*", ".", "src/[id]/d.tsx"),
        ("ROOT/src/**", ".", "src/[id]/d.tsx src/c.py src/x/.e.py"),
    ],
)
async def test_glob_patterns(tmp_path, pattern, path, expected):
    tools = create_files(tmp_path, SOURCES)
    pattern = pattern.replace("ROOT", str(tmp_path))
    assert await found(tools, "glob", pattern=pattern, path=path) == expected.split()


async def test_glob_gives_the_newest_first_and_says_when_there_are_more(tmp_path):
    tools = create_files(tmp_path, {str(number): "" for number in range(260)})
    for number in range(260):
        os.utime(tmp_path / str(number), (number, number))
    *rows, last = (await tools.ok("glob", pattern="*")).split("\n")
    assert rows == [str(number) for number in range(259, 9, -1)]
    assert last.startswith("[More files match")


async def test_a_search_follows_no_link_and_no_pattern_out_of_the_root(tmp_path, ripgrep):
    create_files(tmp_path, {"out/f": "secret"}, ripgrep)
    tools = create_files(tmp_path / "root", {"g": ""}, ripgrep)
    (tmp_path / "root/folder").symlink_to("../out")
    (tmp_path / "root/file").symlink_to("../out/f")
    assert await tools.ok("grep", pattern="secret") == "No matches found."
    assert await tools.ok("glob", pattern="**/f") == "No files found."
    for pattern in ("../out/*", "folder/*", f"{tmp_path}/**"):
        assert "outside the workspace" in await tools.error("glob", pattern=pattern)


RULES = [
    *["a", "a/", "/a", "b/a", "*.log", "x.log", "a/*", "a/**", "**/b", "a/**/x.log", "*", "*/", "**/", "/*"],
    *["[ab]", "[!a]", "?.log", "b/*/", "\\#c", "#c", "a  ", "{a,b}", "[z-a]", "a\\", "[", "/", "", "a/**/"],
]


@pytest.mark.parametrize("seed", range(3))
async def test_ignore_rules_hide_exactly_what_git_hides(tmp_path, seed):
    pick = random.Random(seed)
    folders = ["", "a/", "b/", "a/b/", "b/a/"]
    names = [folder + name for folder in folders for name in ("x.log", "#c")]
    tools = create_files(tmp_path, dict.fromkeys([*names, "a/a", "b/b"], ""))
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, env=environment, check=True)
    for _ in range(30):
        rules = {
            name: pick.choice(["\n", "\r\n"]).join(
                pick.choice(["", "", "!"]) + rule for rule in pick.sample(RULES, pick.randrange(4))
            )
            for name in (".gitignore", "a/.gitignore", ".git/info/exclude")
        }
        create_files(tmp_path, rules)
        command = ["git", "ls-files", "--others", "--exclude-standard"]
        listed = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()
        ours = await found(tools, "glob", pattern="**")
        assert [row for row in ours if not row.startswith("No files")] == sorted(listed), rules


async def test_rules_above_the_searched_folder_apply_unless_they_hide_that_folder(tmp_path, ripgrep):
    files = dict.fromkeys(["src/a.py", "src/a.log", "build/b.log"], "hit")
    tools = create_files(tmp_path, {".git/HEAD": "", ".gitignore": "\ufeff*.log\nbuild/\n", **files}, ripgrep)
    assert await tools.ok("grep", pattern="hit", path="src") == "src/a.py"
    assert await create_files(tmp_path / "src", {}, ripgrep).ok("grep", pattern="hit") == "a.py"
    assert await tools.ok("grep", pattern="hit", path="build") == "build/b.log"
    assert await tools.ok("grep", pattern="hit", path="src/a.log") == "src/a.log"
    assert "Left out by .gitignore: 2" in await tools.ok("glob", pattern="**/*.log")


async def test_the_halls_state_is_never_searched_but_a_worktree_in_it_is_a_root_like_any_other(
    tmp_path, ripgrep
):
    names = [".raider/sessions/s.jsonl", ".raider/config.yml", ".raider-hall/worktrees/w/f", ".git/HEAD"]
    tools = create_files(tmp_path, dict.fromkeys(names, "hit"), ripgrep)
    assert await tools.ok("grep", pattern="hit") == await tools.ok("glob", pattern="**") == names[1]
    assert "never searched" in await tools.error("grep", pattern="hit", path=names[0])
    assert "never searched" in await tools.error("glob", pattern=".raider-hall/**")
    assert (
        await create_files(tmp_path / ".raider-hall/worktrees/w", {}, ripgrep).ok("grep", pattern="hit")
        == "f"
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"glob": "*.py"}, "a.py src/c.py src/x/.e.py"),
        ({"glob": "*.{ts,tsx}"}, "b.ts src/[id]/d.tsx"),
        ({"glob": "a.*, b.*"}, "a.py b.ts"),
        ({"glob": "!src"}, "a.py b.ts"),
        ({"glob": "!src/"}, "a.py b.ts"),
        ({"glob": "src/*.py", "path": "src"}, "src/c.py"),
        ({"type": "typescript"}, "b.ts src/[id]/d.tsx"),
        ({"type": "tsx"}, "src/[id]/d.tsx"),
    ],
)
async def test_grep_picks_files(tmp_path, ripgrep, arguments, expected):
    assert (
        await found(create_files(tmp_path, SOURCES, ripgrep), "grep", pattern="hit", **arguments)
        == expected.split()
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "^a$"}, "f:1:a f:6:a"),
        ({"pattern": "^a$", "-i": True, "-n": False}, "f:a f:A f:a"),
        ({"pattern": r"\Ac\Z"}, "f:3:c"),
        ({"pattern": r"c(?!\s)"}, "f:3:c"),
        ({"pattern": r"c\s*+$"}, "f:3:c"),
        ({"pattern": "a", "-C": 1}, "f:1:a f-2-b -- f-5-e f:6:a"),
        ({"pattern": "c|e", "-C": 1, "-B": 0}, "f:3:c f-4-A f:5:e f-6-a"),
        ({"pattern": "b.*?A", "multiline": True}, "f:2:b f:3:c f:4:A"),
        ({"pattern": "[ac]\n", "multiline": True}, "f:1:a f:3:c f:6:a"),
        ({"pattern": "a", "output_mode": "count"}, "f:2"),
    ],
)
@pytest.mark.parametrize("saved", ["a\nb\nc\nA\ne\na\n", "\ufeffa\r\nb\r\nc\r\nA\r\ne\r\na\r\n"])
async def test_grep_shows_lines(tmp_path, ripgrep, saved, arguments, expected):
    rows = await create_files(tmp_path, {"f": saved}, ripgrep).ok(
        "grep", **{"output_mode": "content", **arguments}
    )
    assert rows.split("\n") == expected.split()


async def test_grep_pages_and_bounds_its_result(tmp_path, ripgrep):
    tools = create_files(tmp_path, {"f": "x\n" * 5, "g": ("y" * 5000 + "\n") * 100}, ripgrep)
    page = await tools.ok("grep", pattern="x", output_mode="content", offset=1, head_limit=2)
    assert page == "f:2:x\nf:3:x\n[There is more. Continue with offset=3.]"
    assert "before offset 9" in await tools.ok("grep", pattern="x", offset=9)
    everything = await tools.ok("grep", pattern="y", output_mode="content", head_limit=0)
    assert len(everything) < MAX_RESULT + 100
    assert "[line cut]" in everything


@pytest.mark.parametrize("pattern", ["^end$", "(?:[^x]|[^y][^z])*end$"])
async def test_grep_numbers_lines_throughout_a_long_file(tmp_path, ripgrep, pattern):
    tools = create_files(tmp_path, {"f": "end!\n" * 3000 + "end"}, ripgrep)
    assert await tools.ok("grep", pattern=pattern, output_mode="content") == "f:3001:end"


async def test_grep_gets_past_binary_huge_and_special_files(tmp_path, ripgrep):
    tools = create_files(
        tmp_path, {"binary": b"hit\0", "huge": b"hit\n" * (MAX_FILE // 3), "latin": b"hit \xe9"}, ripgrep
    )
    os.mkfifo(tmp_path / "fifo")
    os.mkfifo(tmp_path / ".gitignore")
    rows = await tools.ok("grep", pattern="hit", output_mode="content")
    assert rows == "latin:1:hit \ufffd\n[Not searched, as over 10 MB: 1 files. Use bash.]"
    assert "FIFO" in await tools.error("grep", pattern="hit", path="fifo")
    assert "does not exist" in await tools.error("grep", pattern="hit", path="missing")


@pytest.mark.parametrize(
    ("name", "pattern", "message"),
    [
        ("grep", "f(", "Invalid regular expression"),
        ("grep", "(" * 4000, "Invalid regular expression"),
        ("grep", "(a{1000}){1000}", "repeat counts"),
        ("grep", "a" * 10_001, "characters long"),
        ("glob", "{a,b}" * 30, "Invalid glob"),
    ],
    ids=range(5),
)
async def test_a_bad_pattern_is_refused(tmp_path, name, pattern, message):
    assert message in await create_files(tmp_path, {}).error(name, pattern=pattern)


@pytest.mark.parametrize("multiline", [False, True])
async def test_a_runaway_regex_is_stopped(tmp_path, ripgrep, monkeypatch, multiline):
    monkeypatch.setattr(patterns, "MATCH_TIME_LIMIT", 0.05)
    tools = create_files(tmp_path, {"f": "a" * 100 + "!"}, ripgrep)
    assert "taking too long" in await tools.error("grep", pattern="(a|aa)+(?=$)", multiline=multiline)


async def test_a_glob_or_an_ignore_rule_with_many_stars_does_not_run_away(tmp_path):
    stars = "*a" * 20 + "[bc]"
    tools = create_files(tmp_path, {"a" * 100: "", ".gitignore": stars})
    assert await tools.ok("glob", pattern=stars) == "No files found."


async def test_a_search_that_is_out_of_time_stops(tmp_path, monkeypatch):
    monkeypatch.setattr(patterns, "TIME_LIMIT", 0)
    assert "taking too long" in await create_files(tmp_path, SOURCES).error("glob", pattern="**")


async def test_a_cancelled_job_stops_in_its_thread():
    started, stopped = threading.Event(), threading.Event()

    def job(clock):
        clock._deadline = float("inf")
        started.set()
        with pytest.raises(TimeoutError):
            while True:
                clock.check()
        stopped.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(patterns.run_with_deadline, job, "")
        await until(started.is_set)
        tasks.cancel_scope.cancel()
    assert await until(stopped.is_set)


async def test_hidden_files_and_folders_are_left_out(tmp_path, ripgrep):
    create_files(tmp_path, SOURCES, ripgrep)
    hidden = {str(tmp_path / name) for name in ("a.py", "src/x")}
    tools = Caller(search_tools(Workspace(tmp_path, hidden=hidden.__contains__), ripgrep))
    assert await found(tools, "glob", pattern="**/*.py") == ["src/c.py"]
    assert await found(tools, "grep", pattern="hit", type="py") == ["src/c.py"]


async def test_writable_folders_count_as_the_workspace(tmp_path, ripgrep):
    create_files(tmp_path, {"root/a": "", "more/b": "hit", "other/c": ""}, ripgrep)
    (tmp_path / "link").symlink_to("more")
    workspace = Workspace(tmp_path / "root", writable=[tmp_path / "link"])
    assert workspace.for_writing("../more/new") == tmp_path / "more/new"
    tools = Caller(search_tools(workspace, ripgrep))
    assert await found(tools, "grep", pattern="hit", path="../more") == [str(tmp_path / "more/b")]
    with pytest.raises(ToolError, match="outside the workspace"):
        workspace.for_writing("../other/c")
