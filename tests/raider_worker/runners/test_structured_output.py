"""An agent with a schema answers by a tool, on every API, and its attempts are bounded."""

import json

import pytest
from msgspec import UNSET

from raider_worker.protocol.mail import Mail
from raider_worker.protocol.policy import Policy, Rule
from raider_worker.protocol.tool_names import ToolChoice
from raider_worker.sessions.store import SessionStore
from raider_worker.sessions.structured_answers import MAX_REJECTIONS, REMINDER
from tests.hall.gateway.engines.calling import APIS, calling
from tests.raider_worker.runners.running import Link, run
from tests.support.plays import calls

pytestmark = pytest.mark.anyio

COUNT = {"type": "object", "properties": {"count": {"type": "integer", "minimum": 1}}, "required": ["count"]}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


def answer(**arguments):
    return "structured_output", arguments


@pytest.mark.parametrize("api", APIS)
async def test_text_and_a_wrong_answer_go_back_and_a_valid_one_ends_the_run(tmp_path, api):
    policy = Policy(mode="plan", deny=(Rule("StructuredOutput", "a test"),))
    async with calling(api, "It is 3.", calls(answer(count=0)), calls(answer(count=3))) as caller:
        nothing = ToolChoice(never=frozenset("*"))
        outcome = await run(tmp_path, caller, schema=COUNT, tools=nothing, settings={"policy": policy})
    first, second, third = caller.server.requests
    assert (outcome.response, outcome.structured_output) == ('{"count":3}', {"count": 3})
    assert first.tools == ["structured_output"] and json.dumps(COUNT) in json.dumps(first.body)
    assert second.last == REMINDER and "$.count: 0 is less than the minimum of 1" in third.last


@pytest.mark.parametrize(
    ("schema", "arguments", "value"),
    [
        ({"type": "null"}, {"value": None}, None),
        ({}, {"value": False}, False),
        ({"type": "array", "items": {"type": "integer"}}, {"value": "[1, 2]"}, [1, 2]),
        (COUNT, {"count": "7"}, {"count": 7}),
        # Argument repair would rename, drop, convert or unwrap each of these.
        (COUNT, same := {"count": 1, "Count": 2, "summary": "x", "other": None}, same),
        ({"properties": {"timeout": {"type": "string"}}}, same := {"timeout": "5 min"}, same),
        ({"properties": {"a": {}}}, same := {"input": {"a": 1}}, same),
    ],
)
async def test_only_an_invalid_answer_is_repaired(tmp_path, schema, arguments, value):
    async with calling("chat", calls(answer(**arguments))) as caller:
        outcome = await run(tmp_path, caller, schema=schema)
    assert (outcome.status, outcome.structured_output) == ("completed", value)


async def test_an_answer_counts_only_if_the_other_calls_of_its_message_succeed(tmp_path):
    steps = (
        calls(answer(count=1), ("read_file", {"path": "missing"})),
        calls(answer(count=2), ("write_file", {"path": "made", "content": ""})),
    )
    async with calling("messages", *steps) as caller:
        outcome = await run(tmp_path, caller, schema=COUNT)
    assert outcome.structured_output == {"count": 2} and (tmp_path / "made").exists()
    assert "another call in the same message failed" in caller.last.last


def cut_before(root, text, *, nth=-1):
    """Leaves the journal as a crash just before that line would."""
    journal = SessionStore(root).path("session")
    lines = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join(lines[: [at for at, line in enumerate(lines) if text in line][nth]]))


async def test_the_attempts_survive_a_crash_and_start_again_when_the_user_resumes(tmp_path):
    async with calling(
        "chat", script=lambda r: calls(answer(count=-r.turn)) if r.turn % 2 else "3"
    ) as caller:
        outcome = await run(tmp_path, caller, schema=COUNT)
        assert (outcome.reason, outcome.structured_output) == ("invalid_output", UNSET)
        assert len(caller.server.requests) == MAX_REJECTIONS
        cut_before(tmp_path, '"assistant"', nth=3)
        assert (await run(tmp_path, caller, None, schema=COUNT)).reason == "invalid_output"
        assert len(caller.server.requests) == 2 * MAX_REJECTIONS - 3
        assert "minimum" in (await run(tmp_path, caller, None, schema=COUNT)).error
        assert len(caller.server.requests) == 3 * MAX_REJECTIONS - 3


@pytest.mark.parametrize("lost", ["tool.call", "tool.result", "run.finished"])
async def test_an_answer_is_not_asked_for_again_after_a_crash(tmp_path, lost):
    async with calling("chat", calls(answer(count=3))) as caller:
        await run(tmp_path, caller, schema=COUNT)
        cut_before(tmp_path, f'"{lost}"')
        outcome = await run(tmp_path, caller, None, schema=COUNT)
        assert (outcome.structured_output, len(caller.server.requests)) == ({"count": 3}, 1)
        later = await run(tmp_path, caller, "another task")
    assert (later.response, later.structured_output) == ("done", UNSET)


class Reporting(Link):
    """Has subagents, of which one reports each time that the agent waits."""

    reports = MAX_REJECTIONS + 2

    async def children(self):
        return ["a subagent"] * self.reports

    async def fetch_mail(self, acknowledged, answer):
        if answer is None or not self.reports:
            return await super().fetch_mail(acknowledged, answer)
        self.reports -= 1
        return [Mail(f"report {self.reports}", "notification", "a report")]


async def test_text_waits_for_subagents_and_mail_after_an_answer_needs_a_new_one(tmp_path):
    steps = calls(answer(count=1)), *["I am waiting."] * (MAX_REJECTIONS + 2), calls(answer(count=2))
    async with calling("chat", *steps) as caller:
        outcome = await run(tmp_path, caller, link=Reporting(caller, "the task"), schema=COUNT)
    assert outcome.structured_output == {"count": 2}
    assert "\n".join(caller.last.user).count(REMINDER) == 1


async def test_gemini_gets_its_subset_and_the_whole_schema_still_holds(tmp_path):
    schema, model = {"properties": {"count": {"type": "integer", "multipleOf": 2}}}, "gemini-4-argon"
    steps = calls(answer(count=3)), calls(answer(count=4))
    async with calling("chat", *steps, engine="gemini", model=model) as caller:
        outcome = await run(tmp_path, caller, schema=schema)
    count = caller.last.body["tools"][-1]["function"]["parameters"]["properties"]["count"]
    assert (count.keys(), outcome.structured_output) == ({"type", "description"}, {"count": 4})
