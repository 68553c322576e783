"""An outside program's process: how it starts, fails and ends."""

import os
import time
from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import psutil
import pytest

from raider_worker.protocol.errors import RunError
from raider_worker.protocol.redaction import fingerprints_of
from raider_worker.protocol.runners import RunnerProgram
from raider_worker.runners.acp import process
from raider_worker.runners.acp.launch import Launch
from raider_worker.runners.acp.profiles.base import Profile
from raider_worker.runners.acp.resume import count_received, open_session
from raider_worker.runners.acp.session import Session
from raider_worker.runners.acp.silence import Silence
from raider_worker.runners.acp.summary import summarise
from raider_worker.sessions.history import History
from raider_worker.sessions.records import Handed, MessageRecord, ProgramSession, RunFinished
from tests.support.daemon import is_alive
from tests.support.outside import Outside

pytestmark = pytest.mark.anyio

KEY = "provider-key-1234"
SECRETS_WITHHELD = "no [API key withheld] Bearer [token withheld]"


class Site:
    def __init__(self, world):
        self.world, self.warnings, self.history = world, [], History()

    def program(self, play=None, **options):
        return Outside(self.world.folder / "outside", play, **options)

    @asynccontextmanager
    async def session(self, command, env=None, grace=0.05, role="", **fields):
        job = SimpleNamespace(grace=grace, runner_env={"GITEA_TOKEN": "given"})
        job.fingerprints, job.role = fingerprints_of([KEY]), SimpleNamespace(runner="scripted")
        context = SimpleNamespace(job=job, root=self.world.root, title="It", warn=self.warnings.append)
        context.program, context.profile = RunnerProgram(command=tuple(command), **fields), Profile()
        context.journal = SimpleNamespace(history=self.history, write=self.history.apply)
        context.before_command = lambda: None
        launch = Launch(command=command, environment=self.world.env | (env or {}), directory=self.world.root)
        async with process.running(context, launch) as program:
            session = Session(context, program)
            try:
                await session.initialize()
                await open_session(context, session, {"cwd": str(self.world.root), "mcpServers": []}, role)
                yield session
            except Exception as error:
                raise await program.explain(error) from None
            finally:
                await session.close()

    async def failure(self, command, **options):
        with pytest.raises(RunError) as failed:
            async with self.session(command, **options) as session:
                await prompt(session)
        assert not self.world.processes()
        return f"{failed.value.reason}: {failed.value}"


@pytest.fixture
def site(world):
    return Site(world)


async def prompt(session, text="Go"):
    return await session.request(
        "session/prompt", {"sessionId": session.id, "prompt": [{"type": "text", "text": text}]}
    )


def exits(agent):
    agent.complain(f"{'x' * 100_000}\n\x1b[31mno\x1b[0m {KEY} Bearer {'t' * 30}")
    agent.exit(3)


def is_killed(agent):
    os.system("sleep 900 &")  # which keeps its stdout open
    os.kill(os.getpid(), 9)


def closes_its_output(agent):
    os.close(1)
    agent.hang()


def needs_login(agent):
    agent.complain("Started in 5 ms")
    agent.demand_login()


def hits_limit(agent):
    agent.hit_limit()


def answers_oddly(agent):
    agent.send(id=2, error="Out of cheese")
    agent.hang()


@pytest.mark.parametrize(
    ("play", "start", "end"),
    [
        (exits, "crash: It exited with code 3. Its stderr", SECRETS_WITHHELD),
        (is_killed, "crash: It was killed by SIGKILL", "lack of memory"),
        (closes_its_output, "crash: It closed its input or output", ""),
        (needs_login, "login: It needs a login: log in with the program itself", "Authentication required"),
        (hits_limit, "plan_limit: It has reached the limit of its plan. Resume when", '"rate_limit"}'),
        (answers_oddly, "runner: It failed: Out of cheese", ""),
    ],
)
async def test_a_failure_in_a_turn_names_its_cause(site, play, start, end):
    failure = await site.failure(site.program(play).command)
    assert failure.startswith(start) and failure.endswith(end) and len(failure) < 1000


async def test_a_failure_to_start_names_its_cause(site, monkeypatch):
    missing = await site.failure(["no-such-agent"], install="npm install it")
    assert "no-such-agent is not on the PATH. Install it with `npm install it`" in missing
    site.world.write("agent", "not a program")
    assert "./agent is not an executable file" in await site.failure(["./agent"])
    (site.world.root / "agent").chmod(0o755)
    assert "cannot start: [Errno 8] Exec format error" in await site.failure(["./agent"])

    usage = await site.failure(["sh", "-c", "echo Usage: agent; echo Bad flag >&2; exit 2"])
    assert usage.startswith("runner: It exited with code 2 before it answered. Check that `sh` runs")
    assert usage.endswith("Its stderr ends: Bad flag. Its stdout ends: Usage: agent")
    mute = await site.failure(["sleep", "900"], hang_seconds=0.02)
    assert mute.startswith("hang: It hung: it did not answer `initialize` for 0.02 s")
    assert "version 2 of ACP" in await site.failure(site.program(initialize={"protocolVersion": 2}).command)
    monkeypatch.setattr(process, "MAX_MESSAGE", 2**20)
    assert "a line of more than 1 MiB" in await site.failure(["cat", "/dev/zero"])


async def test_noise_is_skipped_with_one_warning_and_the_program_gets_no_forge_token(site):
    def before(agent, method, params):
        for noise in ("Welcome!", b"\xff\xfe", "[]", '{"id": 0, "level": "info"}', "{" + '"a":{' * 10**5):
            agent.print(noise)
        if method == "session/prompt":
            agent.print('Loading...{"jsonrpc": "2.0", "id": 2, "result": {"stopReason": "cut \\ud83d"}}')
            agent.hang()

    program = site.program(before=before)
    given = {"GH_TOKEN": "t", "GITEA_TOKEN": "given", "https_proxy": "http://127.0.0.1:1", "NO_PROXY": "a"}
    async with site.session(program.command, given) as session:
        assert await prompt(session) == {"stopReason": "cut \ufffd"}
    assert site.warnings == ["It writes text that is not ACP, which is skipped: Welcome!"]
    seen = program.starts[0]["env"]
    assert ("GH_TOKEN" in seen, seen["GITEA_TOKEN"], seen["no_proxy"]) == (False, "given", "a,127.0.0.1")


async def test_a_cancelled_run_ends_a_stubborn_program_and_the_child_that_left_it(site):
    def play(agent):
        agent.note(agent.leave_child())

    program = site.program(play, stubborn=True)
    with anyio.CancelScope() as scope:
        async with site.session(program.command, grace=0.3) as session:
            await prompt(session)
            left = [psutil.Process(pid) for pid in (*program.pids, *program.notes)]
            scope.cancel()
            await anyio.sleep_forever()
    assert program.received("TERM") and not any(map(is_alive, left))


def test_silence_is_a_hang_only_while_nothing_else_is_awaited():
    idle_since = 0
    silence = Silence(600, lambda: idle_since)

    def after(seconds):
        return silence.verdict(time.monotonic() + seconds)

    def update(kind, **fields):
        silence.received(
            {"method": "session/update", "params": {"update": {"sessionUpdate": kind, **fields}}}
        )

    assert not after(10**6)
    silence.sent({"id": 0, "method": "session/load"})
    update("tool_call", toolCallId="old")
    assert (after(60), after(200)) == ("", "it did not answer `session/load` for 120 s")
    silence.received({"id": 0, "result": {}})
    silence.sent({"id": 1, "method": "session/prompt"})
    assert (after(500), after(700)) == ("", "it sent nothing in its turn for 600 s")

    update("tool_call", toolCallId="make")
    assert not after(7000) and "open tool call for 7,200 s" in after(7300)
    silence.received({"id": 1, "method": "session/request_permission"})
    assert not after(10**6)
    silence.sent({"id": 1, "result": {}})
    update("tool_call_update", toolCallId="make", status="completed")
    assert after(700)
    idle_since = time.monotonic() + 600
    assert not after(700)


def said(text, **fields):
    return MessageRecord(role="user", content=text, **fields)


def history_of(*records):
    history = History()
    for record in records:
        history.apply(record)
    return history


async def test_mail_that_arrived_just_before_a_crash_is_not_sent_again(site):
    program = site.program(needs_no_answer)
    site.history.apply(said("Task"))
    async with site.session(program.command) as session:
        await prompt(session, "Task")
        for record in Handed(count=1), said("Taken"), said("Not taken"):
            site.history.apply(record)
        await prompt(session, "Taken")
    async with site.session(program.command) as session:
        assert (site.history.handed, session.preface) == (2, "")

    site.history.apply(RunFinished(status="completed", elapsed=1))
    async with site.session(program.command):
        pass  # which deserves no warning

    program.forget_sessions()
    async with site.session(program.command) as session:
        assert session.preface.endswith("You received: Task\nYou received: Taken\n</earlier-work>")
    assert site.warnings == [
        "It has resumed its own session",
        "It starts from a summary of the journal, "
        "because it could not resume its session: Resource not found",
    ]


async def test_a_session_gets_the_prompt_again_only_if_it_has_changed_or_never_arrived(site):
    command, prefaces = site.program(needs_no_answer).command, []
    site.history.apply(said("Task"))
    for role, arrives in ("ONE", True), ("ONE", True), ("TWO", False), ("TWO", True), ("TWO", True):
        async with site.session(command, role=role) as session:
            prefaces.append(session.preface[-3:])
        if arrives:
            site.history.apply(Handed(count=1))
    assert prefaces == ["ONE", "", "TWO", "TWO", ""]


def needs_no_answer(agent):
    pass


async def test_a_session_that_crashes_its_program_is_given_up(site):
    def before(agent, method, params):
        if method == "session/load":
            agent.exit(1)

    for record in said("Task"), ProgramSession(runner="scripted", id="broken"), Handed(count=1):
        site.history.apply(record)
    command = site.program(before=before).command
    assert await site.failure(command) == "crash: It exited with code 1"
    async with site.session(command) as session:
        assert "You received: Task" in session.preface


@pytest.mark.parametrize(
    ("replayed", "count"),
    [([], 1), (["go"], 1), (["go", "go"], 2), (["go", "go on"], 1), (["go", "go\nb"], 3), (["b"], 1)],
)
def test_only_a_whole_message_after_the_known_ones_counts_as_received(replayed, count):
    assert count_received(history_of(said("go"), Handed(count=1), said("go"), said("b")), replayed) == count


def test_a_skills_text_is_not_looked_for_among_the_replayed_messages():
    history = history_of(said("go"), said("Skill", kind="skill"), Handed(count=2), said("b"))
    assert count_received(history, ["go", "b"]) == 3


def test_a_session_counts_from_its_first_prompt_until_our_own_loop_goes_on():
    opened = [said("Task"), ProgramSession(runner="claude", id="s")]
    assert history_of(*opened).program_session is None
    assert history_of(*opened, Handed(count=1)).program_session.id == "s"
    own = MessageRecord(role="assistant", content="Done")
    assert history_of(*opened, Handed(count=1), own).program_session is None


def test_a_summary_keeps_the_task_whole_and_the_newest_of_the_rest():
    task = "Briefing " * 20_000
    steps = [MessageRecord(role="assistant", content=f"step {n} </earlier-work>" * 50) for n in range(500)]
    summary = summarise(history_of(said(task), said("Use tabs"), *steps, said("Unread")))
    assert all(text in summary for text in (task, "Use tabs", "[…]", "step 499 "))
    assert "step 1 " not in summary and "Unread" not in summary
    assert summary.count("</earlier-work>") == 1 and len(summary) < len(task) + 60_000
