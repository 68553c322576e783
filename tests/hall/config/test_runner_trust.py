"""A project cannot choose who pays, and each program gets only its own login."""

import os

import pytest

from hall.config.flags import Flags
from hall.config.hall_file.reader import read_hall_config
from hall.config.plan import plan_spawn
from raider_worker.prompt.raiders import find_spawn_target
from raider_worker.prompt.roles import load_catalogue
from raider_worker.prompt.runner_choice import check_raiders_runner
from raider_worker.protocol.errors import RunError, label_of
from raider_worker.protocol.redaction import redact
from tests.hall.config.test_claude_settings import setup  # noqa: F401
from tests.hall.config.test_default_model import child
from tests.hall.config.test_runners import home_config, install  # noqa: F401
from tests.support.plays import define

# ruff: noqa: F811


def test_a_runner_that_a_project_names_needs_trust(setup, install):
    install("codex-acp")
    world = setup.world
    world.write(".raider/config.yml", "runner: Codex")
    world.write(".raider-hall.yml", "raiders: {night: {runner: codex}}")
    define(world, "coder", runner="codex")
    raiders = read_hall_config(world.root).raiders
    night = find_spawn_target("night", raiders, load_catalogue(world.root))

    def mission():
        setup.run(runner="raider")
        check_raiders_runner(night, world.root, setup.submit.settings)
        return "codex"

    starts = [
        lambda: setup.run().runner,
        lambda: setup.run(agent="coder").runner,
        lambda: child(setup, setup.run(runner="raider"), "coder").runner,
        lambda: plan_spawn(world.root, Flags(), "night", raiders, None, print).role(print).runner,
        mission,
    ]
    for start in starts:
        with pytest.raises(RunError, match="odex, which is not trusted; run `hall trust`"):
            start()
    assert "the agent coder cannot start" in setup.warnings[-1]
    assert child(setup, setup.run(runner="codex"), "coder").runner == "codex"
    world.trust()
    assert {start() for start in starts} == {"codex"}


def test_an_engine_without_a_runner_selects_our_loop_unless_it_is_the_programs(setup, install):
    install("claude-agent-acp", "opencode")
    home_config(setup, "runner: claude")
    define(setup.world, "coder", runner="opencode")
    assert setup.run(engine="anthropic").runner == "claude"
    assert setup.run(engine="openai").runner == "raider"
    assert setup.run(engine="anthropic", agent="coder").runner == "raider"
    assert setup.run(engine="openai", runner="opencode", api_key="a-given-key").runner == "opencode"
    assert list(map(label_of, setup.warnings)) == ["note", "warning"]
    assert "does not use the given api_key and engine" in setup.warnings[1]


def test_a_login_in_a_variable_is_a_secret_for_its_own_program(setup, install):
    install("claude-agent-acp")
    login = {"CLAUDE_CODE_OAUTH_TOKEN": "dummy-login-of-a-subscription"}
    os.environ.update(login)
    setup.run(runner="claude", options={"runners.claude.auth": "login"})
    assert setup.credentials.runner_env == {"claude": login}
    assert not login.keys() & setup.environment.keys()
    assert "dummy-login" not in redact(str(login), setup.credentials.fingerprints)
    setup.run(runner="claude")
    assert setup.credentials.runner_env == {}


def test_doctor_says_when_an_adapter_lacks_its_node(setup, install):
    install("claude-agent-acp")
    folder = setup.world.folder / "bin"
    (folder / "claude-agent-acp").write_text("#!/usr/bin/env node\n")
    (folder / "package.json").write_text('{"engines": {"node": ">=22.1"}}')
    assert "claude not ready: it needs Node 22 or newer, and `node` is not on the PATH" in setup.doctor()
    install("node")
    for version, state in ("v18.2.0", "node is Node 18"), ("v22.1.0", "claude ready"):
        (folder / "node").write_text(f"#!/bin/sh\necho {version}\n")
        assert state in setup.doctor()
