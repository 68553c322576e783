"""Which runner plays an agent, with which model, and who pays."""

import json
import os

import msgspec
import pytest

from hall.config.flags import Flags
from hall.config.hall_file.reader import read_hall_config
from hall.config.plan import plan_lead, plan_spawn
from hall.surfaces.commands.doctor import run_doctor
from hall.surfaces.commands.setup.hall_file_edits import add_raider
from raider_worker.protocol.errors import ConfigError
from tests.hall.config.test_claude_settings import HAIKU, setup  # noqa: F401
from tests.hall.config.test_default_model import child
from tests.support.plays import define

# ruff: noqa: F811


@pytest.fixture
def install(setup):
    """The PATH has only the named programs, which fail if they are started."""
    folder = setup.world.folder / "bin"
    folder.mkdir()
    os.environ["PATH"] = str(folder)

    def install(*names):
        for name in names:
            (folder / name).touch(0o755)

    return install


def no_keys():
    del os.environ["ANTHROPIC_API_KEY"], os.environ["OPENAI_API_KEY"]


def home_config(setup, text):
    setup.world.write("../home/.raider/config.yml", text)


def test_a_tree_of_outside_agents_needs_no_key(setup, install):
    install("claude-agent-acp")
    no_keys()
    lead = setup.run(runner="Claude", budget=1)
    assert (lead.runner, lead.model, lead.keyed_engines) == ("claude", "", ())
    assert "own login" in setup.warnings[0] and "a dollar cap cannot be enforced" in setup.warnings[0]
    helper = child(setup, lead, "general-purpose")
    assert (helper.runner, helper.model, helper.keyed_engines) == ("claude", "", ())
    setup.world.write(".raider/workflows/plan.py", '"""Plans."""\nasync def main(flow, task):\n    pass\n')
    step = child(setup, flow := child(setup, lead, "plan"), "Explore")
    assert (flow.runner, flow.keyed_engines, step.runner) == ("workflow", (), "claude")


def test_a_key_is_used_unless_the_config_says_login(setup, install):
    install("codex-acp")
    assert setup.run(runner="codex").keyed_engines == ("openai",)
    assert setup.warnings == ["Codex uses your API key for openai through the Hall, so budgets hold"]
    assert setup.run(runner="codex", options={"runners.codex.auth": "login"}).keyed_engines == ()
    del os.environ["OPENAI_API_KEY"]
    assert setup.run(runner="codex").keyed_engines == ()
    with pytest.raises(ConfigError, match="no API key for openai"):
        setup.run(runner="codex", options={"runners.codex.auth": "key"})
    setup.run(runner="codex", api_key="given-for-codex")
    assert setup.credentials.keys["openai"] == "given-for-codex" != setup.credentials.keys["anthropic"]


@pytest.mark.parametrize(
    ("flags", "keys", "expected"),
    [
        ({"runner": "claude"}, {"model": "haiku"}, ("claude", "haiku")),
        ({"runner": "codex"}, {"model": "haiku"}, ("codex", "")),
        ({"runner": "codex"}, {"model": HAIKU}, ("codex", "")),
        ({"runner": "codex", "model": "gpt-6.2-sol"}, {}, ("codex", "gpt-6.2-sol")),
        ({"runner": "codex", "model": "gpt-6.2-sol"}, {"runner": "claude"}, ("claude", "")),
        ({"runner": "codex", "model": "gpt-6.2-sol"}, {"runner": "raider"}, ("raider", HAIKU)),
        ({"runner": "claude"}, {"engine": "openai"}, ("raider", "gpt-6-luna")),
        ({"runner": "claude", "options": {"allowed_models": "haiku"}}, {"model": "opus"}, ("claude", HAIKU)),
        ({"model": "opus"}, {"runner": "codex", "model": "own-name"}, ("codex", "own-name")),
    ],
)
def test_a_subagent_inherits_the_runner_and_only_that_runners_model(setup, install, flags, keys, expected):
    install("claude-agent-acp", "codex-acp")
    define(setup.world, "helper", **keys)
    setup.world.trust()
    helper = child(setup, setup.run(**flags), "helper")
    assert (helper.runner, helper.model) == expected


def test_a_flag_overrides_a_raider_then_a_definition_then_the_config(setup, install):
    home_config(setup, "runner: gemini")
    define(setup.world, "coder", runner="codex", model="gpt-6.2-sol")
    setup.world.write(".raider-hall.yml", "raiders: {night: {agent: coder, runner: claude}}")
    setup.world.trust()

    def runner(name, **flags):
        raiders = read_hall_config(setup.world.root).raiders
        role = plan_spawn(setup.world.root, Flags(flags), name, raiders, None, print).role(print)
        return role.runner, role.model

    assert runner("Plan") == ("gemini", "")
    assert runner("coder") == ("codex", "gpt-6.2-sol")
    assert runner("night") == ("claude", "")
    assert runner("night", runner="raider") == ("raider", HAIKU)


def test_a_scripted_run_starts_no_vendors_program(setup):
    define(setup.world, "coder", runner="codex")
    home_config(setup, "runner: claude")
    rules = setup.world.write("rules.yml", "rules: [{say: Done.}]")
    for agent in ("coder", "Plan"):
        assert setup.run(agent=agent, engine="script", options={"rules_file": str(rules)}).runner == "raider"


def test_a_run_says_which_of_its_agents_cannot_start_or_escape_its_budget(setup, install):
    install("opencode")
    define(setup.world, "coder", runner="codex")
    define(setup.world, "tester", runner="opencode")
    setup.world.trust()
    setup.run(budget=1)
    missing, uncapped = setup.warnings
    assert missing.startswith("the agent coder cannot start: codex-acp is not on the PATH")
    assert uncapped.startswith("opencode uses its own login")


def test_a_continued_session_keeps_its_runner(setup, install):
    install("gemini")
    setup.run(runner="gemini")
    flags = Flags(guards=setup.submit.settings.guards)
    assert plan_lead(setup.world.root, flags, None, print).role(print).runner == "gemini"


def test_a_raider_is_added_with_a_runner_that_exists(setup):
    assert add_raider(setup.world.root, "night", runner="Codex") == {"runner": "codex"}
    with pytest.raises(ConfigError, match="did you mean codex"):
        add_raider(setup.world.root, "day", runner="codx")


def test_a_projects_runner_needs_trust_for_its_command_and_its_script(setup, install):
    install("claude-agent-acp")
    script = setup.world.write("agent.sh", "exit 1")
    script.chmod(0o755)
    runners = "{own: {command: [./agent.sh]}, claude: {env: {NODE_OPTIONS: --import=x}}}"
    setup.world.write(".raider/config.yml", f"runners: {runners}")
    with pytest.raises(ConfigError, match="not trusted; run `hall trust`"):
        setup.run(runner="own")
    setup.run(runner="claude")
    assert setup.credentials.runner_env == {} and "hall trust" in setup.warnings[0]
    setup.world.trust()
    setup.run(runner="own")
    assert setup.submit.settings.runners["own"].command == (str(script),)
    script.write_text("exit 2")
    with pytest.raises(ConfigError, match="not trusted"):
        setup.run(runner="own")


def test_env_is_merged_and_expanded_and_never_stored(setup, install):
    install("agent")
    home_config(setup, "runners: {own: {command: agent --acp, env: {OWN_TOKEN: '${SOURCE}'}}}")
    with pytest.raises(ConfigError, match="variables that are not set: SOURCE"):
        setup.run(runner="own")
    os.environ["SOURCE"] = secret = "a-long-secret-value-for-one-program"
    setup.run(f"Use {secret}", runner="own", options={"runners.own.env.LEVEL": "3"})
    assert setup.credentials.runner_env == {"own": {"OWN_TOKEN": secret, "LEVEL": "3"}}
    stored = msgspec.json.encode([setup.submit.settings, setup.submit.role, setup.submit.task])
    assert secret not in stored.decode() + setup.explain()


@pytest.mark.parametrize(
    ("config", "runner", "error"),
    [
        ("", "cluade", "unknown runner 'cluade'; did you mean claude"),
        ("", "workflow", "unknown runner 'workflow'"),
        ("", "codex", "codex-acp is not on the PATH. Install it with `npm install -g @agentclientprotocol/"),
        ("runners: {own: {auth: login}}", "own", "it has no `command`"),
        ("runners: {own: {command: [x], auth: key}}", "own", "needs the `engine`"),
        ("runners: {own: {comand: [x]}}", "own", "config.yml:1: .*did you mean command"),
        ("runners: {own: {command: []}}", "own", "names no program"),
        ("runners: {own: {command: [x], memory_mb: 1G}}", "own", "whole number of megabytes"),
        ("runners: {raider: {command: [x]}}", "raider", "raider is built in"),
        ("runners: [own]", "own", "expected a mapping"),
    ],
)
def test_a_runner_that_cannot_start_is_refused_with_the_cause(setup, install, config, runner, error):
    home_config(setup, config)
    with pytest.raises(ConfigError, match=error):
        setup.run(runner=runner)


@pytest.mark.parametrize(
    ("programs", "advice"),
    [
        ((), "or pass --api-key$"),
        (("codex",), "`--runner codex`, which needs an adapter. Install it with `npm install"),
        (("claude", "codex-acp", "gemini"), "pass `--runner codex` or `--runner gemini`$"),
    ],
)
def test_the_error_for_a_missing_key_suggests_an_installed_agent(setup, install, programs, advice):
    install(*programs)
    no_keys()
    with pytest.raises(ConfigError, match=advice):
        setup.run()


def test_doctor_lists_the_runners_and_who_asks_for_a_missing_one(setup, install, capsys):
    install("claude-agent-acp", "codex")
    no_keys()
    home_config(setup, "runner: claude")
    page = setup.doctor()
    assert "claude installed: it uses its own login" in page and page.endswith("No problems found.")
    assert "codex not installed: `npm install -g @agentclientprotocol/codex-acp`" in page
    define(setup.world, "coder", runner="codex")
    define(setup.world, "typo", runner="gemeni")
    setup.world.trust()
    assert not run_doctor(setup.world.root, [], as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert [one["name"] for one in report["runners"] if one["ready"]] == ["claude"]
    typo, missing = (problem["message"] for problem in report["problems"])
    assert "did you mean gemini?" in typo and "Codex is installed, but its adapter" in missing


def test_a_mixed_team_says_who_pays(setup, install):
    install("codex-acp")
    os.environ["OPENAI_API_KEY"] = "for-codex"
    define(setup.world, "coder", runner="codex")
    setup.world.trust()
    setup.run()
    assert [type(note).__name__ for note in setup.warnings if "Codex uses your API key" in note] == ["Note"]
