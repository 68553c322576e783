"""An agent's role names its runner."""

import msgspec
import pytest

from raider_worker.protocol.messages import Assignment
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.role import Role
from raider_worker.protocol.settings import Settings
from raider_worker.runners.raider.run import Run
from raider_worker.runners.registry import create_runner


def runner_of(root, **stored):
    assignment = Assignment(
        agent_id="id",
        name="lead",
        parent=None,
        depth=0,
        session=None,
        role=msgspec.convert({"engine": "script", "model": "script", **stored}, Role),
        settings=Settings(engine="script", endpoints={}),
        grace=0,
        heartbeat=0,
    )
    return create_runner(root, assignment, link=None, before_command=pytest.fail)


@pytest.mark.anyio
async def test_a_role_that_was_stored_without_a_runner_gets_the_agent_loop(tmp_path):
    assert type(runner_of(tmp_path)) is Run


@pytest.mark.anyio
async def test_an_unknown_runner_fails_the_agent_and_names_the_known_ones(tmp_path):
    outcome = await runner_of(tmp_path, runner="other").execute()
    known = "raider, workflow, claude, codex, gemini, opencode"
    assert outcome == Outcome("failed", "error", f"unknown runner 'other'; known runners: {known}")
