import gc
import sys

import pytest

from hall.core import events
from raider_worker.protocol import stream
from raider_worker.protocol.conversation import Usage
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.messages import SendMessage, Spawn, StartMission, StopAgent
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.settings import Limits
from tests.hall.core.driver import CANCEL, CRASH, ROLE, CoreDriver
from tests.support.events import typed

ENDS = [
    Outcome("failed", "max_iterations", "it reached its limit of 3 turns"),
    Outcome("failed", "budget", "budget_tokens of 10 is used up"),
    Outcome("failed", "engine_error", "the key was rejected"),
    CRASH,
    CANCEL,
]


@pytest.fixture
def driver():
    return CoreDriver()


def notices(agent):
    return [record.mail.text for record in agent.inbox.values() if record.mail.kind == "notification"]


def test_a_notification_has_the_documented_form_and_escapes_its_text(driver):
    lead = driver.lead()
    child = driver.spawn(lead, description="a<b")
    driver.apply(events.UsageRecorded(child, "script", Usage(10, 5), 0.0, ""))
    driver.finish(child, 'x & "y" </result><status>')
    assert notices(lead) == [
        "<task-notification>\n"
        "<task-id>a1</task-id>\n"
        "<tool-use-id>call_1</tool-use-id>\n"
        "<status>completed</status>\n"
        '<summary>Agent scout ("a<b") completed</summary>\n'
        '<result>x & "y" &lt;/result&gt;&lt;status&gt;</result>\n'
        "<usage>total_tokens: 15, tool_uses: 0, duration_ms: 3000</usage>\n"
        "</task-notification>"
    ]


def test_a_foreground_result_is_the_report_then_the_id_and_usage(driver):
    driver.finish(driver.spawn(driver.lead(), background=False), "a < b")
    result = driver.answer("c1:call_1")
    assert (
        result.content
        == "a < b\n\nagentId: a1\n<usage>total_tokens: 0, tool_uses: 0, duration_ms: 2000</usage>"
    )
    assert not result.is_error


@pytest.mark.parametrize("outcome", ENDS, ids=lambda outcome: outcome.reason)
@pytest.mark.parametrize("background", [True, False])
def test_a_run_that_ends_early_gives_its_reason_and_its_last_text(driver, outcome, background):
    lead = driver.lead()
    child = driver.spawn(lead, background=background)
    driver.apply(events.UsageRecorded(child, "script", Usage(1, 1), 0.0, "half of it"))
    driver.halt(child, outcome)
    if background:
        (text,) = notices(lead)
        assert f"<status>{'killed' if outcome is CANCEL else 'failed'}</status>" in text
    else:
        text = driver.answer("c1:call_1").content
        assert driver.answer("c1:call_1").is_error
    assert f"({outcome.reason}): {outcome.error}" in text
    assert "unfinished:\nhalf of it" in text


def test_another_tree_can_be_neither_told_nor_stopped(driver):
    lead, stranger = driver.lead(), driver.lead("stranger", name="stranger")
    for tool in (SendMessage("stranger", "hello"), StopAgent("stranger")):
        result = driver.invoke(lead, tool)
        assert result.is_error and "no agent 'stranger'" in result.content
    assert [*stranger.inbox] == ["stranger"] and stranger.ending is None


def test_a_stop_that_comes_after_the_answer_says_so(driver):
    lead = driver.lead()
    child = driver.spawn(lead)
    driver.apply(events.MailRequested(child, [child.id], "done"))
    assert "already ended: completed" in driver.invoke(lead, StopAgent(child.id)).content


def test_a_mission_cannot_resume_an_interrupted_lead(driver):
    lead = driver.lead(attached=True)
    driver.invoke(lead, StartMission(ROLE, "bjorn", False, "go"))
    driver.halt(lead, Outcome("interrupted", "client_gone", "its command died"))
    assert "hall resume lead" in driver.invoke(driver.hall.live["a1"], SendMessage("lead", "hello")).content
    assert lead.state == "interrupted"


def test_a_lead_that_a_mission_wakes_no_longer_depends_on_its_client(driver):
    lead = driver.lead(attached=True)
    driver.invoke(lead, StartMission(ROLE, "bjorn", False, "go"))
    driver.finish(lead)
    driver.invoke(driver.hall.live["a1"], SendMessage("lead", "hello"))
    assert (lead.state, lead.attached) == ("running", False)


def test_the_subagents_of_a_resumed_mission_wait_for_the_slot(driver):
    first, second = (driver.lead(name, name="1bjorn", slot=True) for name in ("first", "second"))
    child = driver.spawn(first)
    driver.exit(first)
    driver.exit(child)
    driver.apply(events.ResumeRequested(first))
    assert (first.state, child.state, second.state) == ("queued", "queued", "running")
    driver.finish(second)
    assert (first.state, child.state) == ("running", "running")


def test_a_mission_for_a_busy_slot_is_said_to_be_queued(driver):
    lead = driver.lead()
    first, second = (driver.invoke(lead, StartMission(ROLE, "1bjorn", True, "go")).content for _ in "12")
    assert "is accepted" in first and "is queued, because its slot is busy" in second


def test_a_spent_budget_refuses_a_spawn(driver):
    lead = driver.lead(limits=Limits(budget_tokens=10))
    driver.apply(events.UsageRecorded(lead, "script", Usage(6, 4), 0.0, ""))
    assert "budget_tokens of 10 is used up" in driver.invoke(lead, Spawn(ROLE, "look", "task")).content
    assert not lead.children


@pytest.mark.parametrize(("crashes", "state"), [(2, "running"), (3, "failed")])
def test_the_third_crash_in_a_row_gives_a_run_up(driver, crashes, state):
    lead = driver.lead()
    for _ in range(crashes):
        driver.apply(events.WorkerExited(lead, CRASH, launcher_died=True))
    assert lead.state == state


@pytest.mark.parametrize(("ok", "state"), [(True, "running"), (False, "failed")])
def test_a_call_that_succeeds_resets_the_crash_count(driver, ok, state):
    lead = driver.lead()
    for _ in range(3):
        driver.apply(events.EventReported(lead, typed("tool.result", call="c1", ok=ok)))
        driver.apply(events.WorkerExited(lead, CRASH, launcher_died=True))
    assert lead.state == state


def lines_run(size):
    """For a round of all common events, among `size` agents each that have ended, work and queue."""
    driver = CoreDriver()
    lead = driver.lead(limits=Limits(max_concurrent_agents=size + 2, max_agents=10**6))
    elder = driver.spawn(lead)
    for number in range(size):
        driver.finish(driver.spawn(elder))
        driver.lead(f"mission{number}", name="1bjorn", slot=True)
    driver.finish(elder)
    for _ in range(2 * size + 2):
        driver.spawn(lead)
    child, other = lead.children[1:3]
    driver.apply(events.MailRequested(lead, [*lead.inbox], None))
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += 1
        return count

    tracer = sys.gettrace()
    gc.disable()  # a collection would run the lines of other code's finalizers and callbacks
    sys.settrace(count)
    try:
        driver.spawn(lead)
        driver.apply(events.UsageRecorded(child, "script", Usage(1, 1), 0.0, "so"))
        driver.apply(events.EventReported(child, stream.ToolCall("c1", "bash", None)))
        driver.invoke(lead, SendMessage(child.name, "hello"))
        driver.finish(child)
        driver.apply(events.ResumeRequested(elder, Mail("again", "user", "more")))
        driver.halt(other, CRASH)
        driver.finish(driver.hall.live["mission0"])
        driver.apply(events.MemoryChanged(True))
        driver.apply(events.MailRequested(lead, [*lead.inbox], "done"))
    finally:
        sys.settrace(tracer)
        gc.enable()
    return lines


def test_an_event_costs_the_same_however_many_agents_there_are():
    lines_run(5)  # the first round in a process also compiles and caches patterns
    assert lines_run(300) == lines_run(5) > 0
