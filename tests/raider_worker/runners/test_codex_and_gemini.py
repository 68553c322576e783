"""The calls here have the shapes that the real programs send. `scripts/runners` runs those."""

import json
import subprocess
from types import SimpleNamespace

import pytest

from raider_worker.protocol.errors import RunError
from raider_worker.protocol.runners import KNOWN_RUNNERS
from raider_worker.runners.acp.calls import ProgramCall
from raider_worker.runners.acp.launch import LoopbackAccess, Setup
from raider_worker.runners.acp.profiles.codex import Codex
from raider_worker.runners.acp.profiles.gemini import Gemini
from tests.support.git import write_files


@pytest.fixture
def setup(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("work", "scratch"):
        (tmp_path / name).mkdir()
    return lambda runner, **env: Setup(
        job=SimpleNamespace(runner_env=env),
        program=KNOWN_RUNNERS[runner],
        directory=tmp_path / "work",
        scratch=tmp_path / "scratch",
        environment=env,
        prompt="Prompt",
        model=None,
        effort=None,
        access=None,
        tools=LoopbackAccess("http://127.0.0.1:1/mcp", "token"),
    )


def test_codex_is_made_to_ask_and_to_distrust_the_project(setup, tmp_path):
    write_files(tmp_path, {"own codex": "#!/bin/sh\ncat; exit 7\n"})
    (tmp_path / "own codex").chmod(0o700)
    launch = Codex().launch(setup("codex", CODEX_PATH=str(tmp_path / "own codex")))
    sent = [
        {"method": "thread/resume", "params": {"config": {"projects": {"/w": {"trust_level": "trusted"}}}}},
        {"method": "turn/start", "params": {"approvalPolicy": "on-request", "input": "é\ud800"}},
        {"id": 1, "result": {"decision": "cancel"}},
        {"id": 2, "result": {"decision": "accept"}},
    ]
    lines = "".join(f"{json.dumps(message)}\n" for message in sent)
    codex = subprocess.run([launch.environment["CODEX_PATH"]], input=lines, capture_output=True, text=True)

    thread, turn, refusal, approval = map(json.loads, codex.stdout.splitlines())
    assert thread["params"]["config"]["projects"] == {"/w": {"trust_level": "untrusted"}}
    assert (turn["params"]["approvalPolicy"], turn["params"]["input"]) == ("untrusted", "é\ud800")
    assert (refusal["result"], approval, codex.returncode) == ({"decision": "decline"}, sent[3], 7)


def test_the_users_servers_are_off_in_codex_and_none_passes_for_the_halls(setup, tmp_path):
    own = '\ufeff[mcp_servers.hall]\r\ncommand = "hall"\r\n'
    write_files(tmp_path / ".codex", {"config.toml": own, "rules/default.rules": "prefix_rule()"})
    launch = (codex := Codex()).launch(setup("codex"))

    servers = json.loads(launch.environment["CODEX_CONFIG"])["mcp_servers"]
    assert servers["hall"] == {"enabled": False} and "url" in servers["hall_run"]
    calls = [
        ProgramCall("1", input={"server": name, "tool": "agent"}, meta={"is_mcp_tool_call": True})
        for name in ("hall", "hall_run")
    ]
    assert [codex.hall_tool(call) for call in calls] == [None, "agent"]
    assert "default.rules" in launch.warnings[0]


@pytest.mark.parametrize(
    ("sent", "script"),
    [
        ("rm 'a b'", "rm 'a b'"),
        ("'./my program'", "'./my program'"),
        (""""rm 'a' \\""'$HOME"; ls\'""", """rm 'a' "$HOME"; ls"""),
        ("/bin/bash -lc 'rm a'", "rm a"),
        ("echo 'open", "echo 'open"),
    ],
)
def test_the_rules_see_the_script_that_codex_runs(sent, script):
    call = ProgramCall("1", kind="execute", input={"command": sent, "cwd": "/w"})
    assert Codex().actions(call) == [("bash", {"command": script, "working_directory": "/w"})]


def test_a_patch_of_codex_needs_approval_if_it_may_hide_a_move():
    moved = {"type": "diff", "path": "/out/b", "oldText": "1", "newText": "2"}
    shown, hidden = (ProgramCall("1", kind="edit", paths=["/w/a"], content=diffs) for diffs in ([moved], []))
    assert [arguments["path"] for _, arguments in Codex().actions(shown)] == ["/out/b", "/w/a"]
    assert [tool for tool, _ in Codex().actions(hidden)] == ["edit_file", "edit"]


def test_a_call_of_gemini_is_read_from_its_id_and_title():
    where = [{"type": "content", "content": {"type": "text", "text": "[in app/[id]] (Lists it)"}}]
    shell = ProgramCall("run_shell_command__1", title="mcp_hall_agent", kind="execute", content=where)
    grep = ProgramCall("grep_search__1", title="'key' within secrets", kind="search")
    assert Gemini().actions(shell) == [
        ("bash", {"command": "mcp_hall_agent", "working_directory": "app/[id]"})
    ]
    assert Gemini().actions(grep) == [("grep", {"pattern": "key", "path": "secrets"})]
    for grep.title in ("'key| within docs'", "'key' within src/.../deep"):
        assert Gemini().actions(grep)[0][1]["path"] == "."
    assert [Gemini().hall_tool(call) for call in (shell, ProgramCall("mcp_hall_agent__1"))] == [None, "agent"]


@pytest.mark.parametrize("file", [".gemini/settings.json", ".gemini/.env", ".env"])
def test_gemini_does_not_start_with_a_projects_settings_unless_they_are_trusted(setup, tmp_path, file):
    write_files(tmp_path, {file: "NODE_OPTIONS=x"})
    Gemini().launch(setup("gemini"))
    write_files(tmp_path / "work", {file: "XDG_CONFIG_HOME=.\r\n"})
    with pytest.raises(RunError, match=f"work/{file}"):
        Gemini().launch(setup("gemini"))
    Gemini().launch(setup("gemini", GEMINI_CLI_TRUST_WORKSPACE="true"))
