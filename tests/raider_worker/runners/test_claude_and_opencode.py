"""The profiles alone. `scripts/runners` runs them with the real programs."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from raider_worker.protocol.errors import RunError
from raider_worker.protocol.role import Role
from raider_worker.protocol.runners import RunnerProgram
from raider_worker.runners.acp.calls import ProgramCall
from raider_worker.runners.acp.launch import LoopbackAccess, Setup
from raider_worker.runners.acp.profiles.claude import Claude
from raider_worker.runners.acp.profiles.opencode import Opencode
from tests.support.git import write_files


def setup_in(folder, model=None, **environment):
    settings = SimpleNamespace(sandbox=None, endpoints={"anthropic": SimpleNamespace(api="messages")})
    return Setup(
        job=SimpleNamespace(
            runner_env=environment, role=Role(engine="anthropic", model=""), settings=settings
        ),
        program=RunnerProgram(command=("program",), engine="anthropic"),
        directory=folder,
        scratch=folder,
        environment=environment,
        prompt="The prompt",
        model=model,
        effort=None,
        tools=None,
        access=LoopbackAccess("http://127.0.0.1:1", "token"),
    )


def asked(name, first_kind, arguments, **request):
    """As opencode reports a call, and then asks about it."""
    call = ProgramCall("1")
    call.update({"sessionUpdate": "tool_call", "title": name, "kind": first_kind, "rawInput": {}})
    call.update({"sessionUpdate": "tool_call_update", "rawInput": arguments})
    call.update({"rawInput": {}, **request})
    return call


def test_with_a_key_claude_has_no_route_but_the_proxy(tmp_path):
    setup = setup_in(tmp_path, CLAUDE_CODE_USE_BEDROCK="1", ANTHROPIC_AUTH_TOKEN="other")
    variables = Claude().launch(setup).environment
    assert (variables["ANTHROPIC_BASE_URL"], variables["ANTHROPIC_API_KEY"]) == (
        "http://127.0.0.1:1",
        "token",
    )
    assert not set(variables) & set(setup.environment)
    assert "does not get CLAUDE_CODE_USE_BEDROCK" in Claude().launch(setup).warnings[0]


def test_opencodes_calls_are_known_by_their_first_title():
    profile = Opencode()
    assert profile.actions(asked("read", "read", {"filePath": "/a"})) == [("read_file", {"path": "/a"})]
    assert profile.hall_tool(asked("hall_agent", "other", {})) == "agent"
    # It asks like this about a folder outside the project, with the model's command as the title.
    command = asked(
        "bash", "execute", {"command": "hall_agent", "workdir": "/"}, title="hall_agent", kind="other"
    )
    assert profile.hall_tool(command) is None
    assert profile.actions(command) == [("bash", {"command": "hall_agent", "working_directory": "/"})]


def test_opencode_does_not_expand_a_models_name(tmp_path):
    text = Opencode().launch(setup_in(tmp_path, "{file:a}")).environment["OPENCODE_CONFIG_CONTENT"]
    assert "{file:" not in text and json.loads(text)["model"] == "anthropic/{file:a}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".opencode/plugins/.a.ts", ""),
        ("opencode.jsonc", '{"plugin": ["a"]}'),
        (".opencode/opencode.json", r'{"\u0070lugins": ["a"]}'),
    ],
)
def test_opencode_starts_among_plugins_only_if_the_user_says_so(tmp_path, name, text):
    write_files(tmp_path, {name: text, "below/opencode.json": '{"model": "a/b"}'})
    with pytest.raises(RunError, match=name):
        Opencode().launch(setup_in(tmp_path / "below"))
    Opencode().launch(setup_in(tmp_path / "below", OPENCODE_DISABLE_PROJECT_CONFIG="0"))


def test_claudes_commands_get_the_path_back_and_the_users_own_setup(tmp_path):
    write_files(tmp_path, {"own.sh": "OWN=kept\n"})
    setup = setup_in(tmp_path, PATH="/my tools", CLAUDE_ENV_FILE=str(tmp_path / "own.sh"))
    script = Path(Claude().launch(setup).environment["CLAUDE_ENV_FILE"]).read_text()
    command = ["/bin/sh", "-c", f'{script}\necho "$PATH,$OWN"']
    assert subprocess.check_output(command, env={}, text=True) == "/my tools,kept\n"
