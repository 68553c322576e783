"""An outside agent goes on after the death of its worker or the Hall, and leaves nothing."""

import json
import os

import psutil

from tests.support.daemon import crash, events, spawn, start_daemon, until, until_gone, worker_of
from tests.support.world import eventually


def test_it_resumes_after_each_crash_and_reads_its_mail_once(world, outside):
    def play(agent):
        agent.think("Let me see.")
        ballast = b"x" * 100_000_000 if agent.once() else b""
        agent.note({"pids": [os.getpid(), agent.leave_child()], "ballast": len(ballast)})
        agent.hang()

    def working(number):
        note = eventually(lambda: program.notes[number - 1 :], f"turn {number}")[0]
        return [psutil.Process(pid) for pid in note["pids"]]

    program = outside(play, stubborn=True)
    world.write(".raider-hall.yml", "cancel_grace: 0.1\n")
    world.env |= {"OPENAI_API_KEY": "sk-dummy-1234", "GH_TOKEN": "dummy-forge-token"}
    hall = start_daemon(world)
    lead = spawn(world, "Paint the fence", "--runner", "scripted")

    processes = working(1)
    assert "dummy" not in json.dumps(program.starts[0]["env"])
    assert world.json("top")["agents"][0]["memory_bytes"] > 130_000_000
    worker_of(world, lead).kill()
    assert until(world, lead, "failed").outcome.reason == "crash"
    until_gone(*processes)

    world.hall("send", lead, "Use green")
    processes = working(2)
    assert len([*world.folder.rglob("hall-runner-*")]) == 1  # that of the killed worker is gone
    crash(hall)
    until_gone(*processes)
    assert ["\n".join(program.prompts).count(text) for text in ("Paint the fence", "Use green")] == [1, 1]

    program.forget_sessions()
    start_daemon(world)
    processes = working(3)
    assert [program.prompts[-1].count(text) for text in ("Paint the fence", "Use green")] == [1, 1]
    assert program.prompts[-1].endswith("continue the task.")
    world.hall("kill", lead)
    until_gone(*processes)
    last = [entry["method"] for entry in program.log if entry["pid"] == processes[0].pid]
    assert last.index("session/cancel") < last.index("TERM")

    warnings = [event["message"] for event in events(world) if event["type"] == "agent.warning"]
    told = [text.partition("'scripted' ")[2] for text in warnings if "session" in text]
    assert told[0] == "has resumed its own session"
    assert told[1].startswith("starts from a summary of the journal, because it could not resume")


def test_mail_that_it_had_only_queued_is_sent_again_and_a_result_that_it_has_read_is_not(world, outside):
    def before(agent, method, params):
        if method == "_session/steering" and "QUEUED" in str(params):
            return {"outcome": "injected"}
        return None

    def play(agent):
        if not agent.once():
            return "Resumed."
        agent.hall("task_create", subject="READ")
        agent.think("Now I wait.")
        agent.note("waiting")
        agent.wait(lambda: agent.steered)
        agent.note("steered")
        agent.wait("die")
        agent.say("The rest of an earlier response.")
        agent.hall("task_create", subject="UNREAD")
        return agent.exit(1)

    program = outside(play, before=before, steers=True)
    start_daemon(world)
    lead = spawn(world, "Paint the fence", "--runner", "scripted")
    eventually(lambda: program.notes)
    world.hall("send", lead, "STORED")
    eventually(lambda: program.notes[1:])
    world.hall("send", lead, "QUEUED")
    eventually(lambda: program.steered[1:])
    program.release("die")
    until(world, lead, "failed")
    world.hall("resume", lead)
    until(world, lead, "completed")

    told = program.prompts[-1]
    assert [told.count(text) for text in ("STORED", "QUEUED", "<tool-result")] == [
        0,
        1,
        1,
    ] and "UNREAD" in told
