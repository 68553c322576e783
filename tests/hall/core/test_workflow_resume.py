import pytest
from msgspec.structs import replace

from hall.core import events
from raider_worker.protocol.messages import CallHallTool, Spawn
from raider_worker.protocol.outcome import Outcome
from tests.hall.core.driver import ROLE, CoreDriver, submission


@pytest.mark.parametrize(("reason", "subagents"), [("worktree", ["first"]), ("refusal", ["first", "second"])])
def test_a_repeated_step_continues_its_failed_subagent_if_the_conversation_is_sound(reason, subagents):
    driver = CoreDriver()
    driver.apply(replace(submission("flow"), role=replace(ROLE, runner="workflow")))
    workflow, step = driver.hall.live["flow"], CallHallTool("step", "s1", Spawn(ROLE, "look", "task", False))

    driver.apply(events.HallToolCalled(workflow, step, "first", "first"))
    driver.halt(workflow.children[0], Outcome("failed", reason, "it went wrong"))
    driver.apply(events.HallToolCalled(workflow, step, "second", "second"))

    assert [child.id for child in workflow.children] == subagents
    assert workflow.children[-1].live
