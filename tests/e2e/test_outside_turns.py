"""An outside agent's turns: what it is told, how its mail reaches it, and what is recorded of its work."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.daemon import spawn, until
from tests.support.plays import all_gone, define, events_of, of_type, play
from tests.support.world import eventually

MODULES = """
import sys
from raider_worker.plugins import Plugin

class Modules(Plugin):
    def plugin_before_llm_call(self, conversation, iteration):
        (self.host.root / "modules").write_text(" ".join(sys.modules))
        return conversation
"""
HOOK = {"type": "command", "command": "grep -q hook_active.:.*true || { echo check it >&2; exit 2; }"}


def test_a_briefed_lead_works_waits_for_its_child_and_is_shown_like_any_agent(world, model, outside):
    def lead(agent):
        if len(agent.heard) > 1:
            agent.report_usage(usd=0.25)
            agent.say("All ")
            agent.say("done.")
            return agent.plan(("look", "completed"))
        agent.think("Let me think.")
        agent.say("Looking.")
        agent.plan(("look", "in_progress"))
        slow = agent.announce("slow", "execute", {"command": "ls slow"})
        agent.ask(slow)
        agent.run("cat notes")
        agent.finish(slow, "\x1b[31mlate\x1b[0m")
        agent.hall("agent", description="d", prompt="child", subagent_type="own", run_in_background=True)
        return "Waiting."

    world.write(".claude/skills/style/SKILL.md", "---\nname: style\ndescription: d\n---\nSTYLE RULES")
    world.write("modules.py", MODULES)
    world.env["PYTHONPATH"] = str(world.root)
    define(world, "boss", "You are the boss.", skills="style", runner="scripted")
    define(world, "lost", skills="absent", runner="scripted")
    define(world, "own", runner="raider")
    world.trust()
    model(play(child=["the report"]))
    world.write("notes", key := world.env["OPENAI_API_KEY"])
    program = outside(lead)
    world.allow("Bash")

    assert "unknown skill(s): absent" in world.hall("run", "--agent", "lost", "go", code=1).stderr
    assert program.starts == []
    flags = ["--agent", "boss", "-o", "plugins=modules:Modules", "--stream-json"]
    output = world.hall("run", *flags, "the task").stdout

    first, second = program.prompts
    assert first.index("You are the boss.") < first.index("STYLE RULES") < first.index("the task")
    assert second.startswith("<task-notification>") and second.count("the report") == 1
    document = (events := events_of(output))[-1]
    events = [event for event in events if event["agent_id"] == document["agent_id"]]
    assert (document["response"], document["agents"][0]["cost_usd"]) == ("All done.", 0.25)
    assert (
        "".join(event["text"] for event in of_type(events, "text.delta")) == "Looking.Waiting.\n\nAll done."
    )
    results = [(event["name"], event["content"]) for event in of_type(events, "tool.result")]
    assert results[:3] == [("todo_write", "0 of 1 done."), ("bash", "[API key withheld]"), ("bash", "late")]
    assert [name for name, _ in results[3:]] == ["agent", "todo_write"]
    assert any(
        "plugin_before_llm_call of the plugin" in e["message"] for e in of_type(events, "agent.warning")
    )
    journal = json.dumps(world.journal(session := document["session"]["id"]))
    assert world.journal(session)[-1]["metrics"]["tool_calls"] == 5
    assert "Let me think." in journal and key not in journal + output
    shown = world.hall("session", "show", session).stdout
    assert all(text in shown for text in ("Looking.", "ls slow", "All done.")) and "unknown" not in shown
    loaded = set((world.root / "modules").read_text().split())  # by the forked worker of our own loop
    assert "raider_worker.runners.raider.loop" in loaded
    assert not loaded & {"acp", "mcp", "pydantic", "uvicorn", "raider_worker.runners.acp"}


@pytest.mark.usefixtures("daemon")
def test_mail_arrives_once_in_the_running_turn_or_as_the_next_prompt(world, outside):
    def script(agent):
        if len(agent.heard) == 1:
            agent.say("Working.")
            agent.is_busy = "TOO LATE" not in agent.prompt
            agent.note("ready")
            agent.wait((lambda: agent.steered) if "IN TIME" in agent.prompt else "sent")
        return f"Heard {''.join(agent.heard).count('!ping')}."

    for name, task in ("taken", "IN TIME"), ("late", "TOO LATE"), ("deaf", "work"):
        program = outside(script, name, steers=name != "deaf")
        agent = spawn(world, task, "--runner", name)
        eventually(lambda program=program: program.notes)
        world.hall("send", agent, "!ping")
        if name != "deaf":
            eventually(lambda program=program: program.steered)
        program.release("sent")

        assert until(world, agent, "completed").outcome.response == "Heard 1."
        later = program.steered + program.prompts[1:]
        assert later == ["Message:\n!ping"] * (2 if name == "late" else 1)  # a steer that failed is not heard
        assert len(program.prompts) == (1 if name == "taken" else 2)


def test_a_lone_worker_stops_the_program_at_its_limit_of_steps(world, outside):
    def endless(agent):
        agent.ask(agent.announce("never ends", "execute", {"command": "true"}))
        for number in range(9):
            agent.say(f"Step {number}.")
            agent.run(f"touch {number}")

    outside(endless)
    world.allow("Bash")
    define(world, "brief", maxTurns=2)
    document = world.json("--runner", "scripted", "--agent", "brief", "go", command="raider-worker", code=1)
    assert (document["reason"], document["partial"]) == ("max_iterations", "Step 2.")
    assert sorted(file.name for file in world.root.glob("[0-9]")) == ["0", "1"]
    all_gone(world)


def test_a_program_gets_its_model_is_warned_when_it_loops_and_is_then_stopped(world, outside):
    def offer(agent, method, params):
        if method == "session/new":
            models = [{"group": "g", "options": [{"value": "small"}, {"value": "big"}]}]
            return {"sessionId": "s", "configOptions": [{"id": "m", "category": "model", "options": models}]}
        if method == "session/prompt":  # it stays in one turn, which only a cancel ends
            call = {"sessionUpdate": "tool_call", "toolCallId": "same", "status": "completed", "name": "look"}
            for _ in range(3):
                agent.send(method="session/update", params={"sessionId": "s", "update": call})
            log = Path(sys.argv[1], "log.jsonl")
            agent.wait(
                lambda: log.read_text().count("session/cancel") >= log.read_text().count("session/prompt")
            )
            return {"stopReason": "cancelled"}
        return {} if method == "session/set_config_option" else None

    program = outside(before=offer)
    define(world, "keen", effort="high", runner="scripted")
    world.trust()
    flags = ["--agent", "keen", "--model", "big", "-o", "max_repeats=4", "-o", "timeout=60"]
    errors = world.hall(*flags, "go", command="raider-worker", code=1).stderr
    assert program.received("session/set_config_option") == [
        {"sessionId": "s", "configId": "m", "value": "big"}
    ]
    assert "uses its own effort in place of high" in errors and "despite a warning" in errors
    assert program.prompts[1].startswith("You are repeating yourself")


def test_hooks_and_refusals_reach_a_program_whose_reports_are_hostile(world, outside):
    def hostile(agent):
        if len(agent.heard) > 1:
            return f"\x1b[2Janswer {len(agent.heard)}"
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "intruder"}}
        for params in (
            {"sessionId": "other", "update": update},
            {"sessionId": agent.id, "update": 1},
            [],
            None,
        ):
            agent.send(method="session/update", params=params)
        for kind in "agent_message_chunk", "tool_call", "plan", "usage_update", "new_kind":
            agent.update(kind, content=7, toolCallId=[], entries=[1, {"content": 2}], size="x", cost=[])
        deep = []
        for _ in range(300):
            deep = [deep]
        agent.say("x" * 3_000_000)
        arguments = {"deep": deep, "long": "y" * 3_000_000, "odd": "\ud800"}
        agent.tool("t", "other", arguments, lambda: "z" * 3_000_000, ask=False, name="a b\x1b[2J" * 99)
        agent.note(agent.request("terminal/create", {"sessionId": agent.id})["error"]["code"])
        return agent.run("rm -rf precious")  # it ends its turn at the refusal

    program = outside(hostile)
    after = {"type": "command", "command": "echo format it >&2; exit 2"}
    hooks = {name: [{"hooks": [hook]}] for name, hook in [("Stop", HOOK), ("PostToolUse", after)]}
    (world.home / ".claude").mkdir()
    settings = {"hooks": hooks, "permissions": {"deny": ["Bash(rm *)"]}}
    (world.home / ".claude/settings.json").write_text(json.dumps(settings))

    result = world.hall("run", "--runner", "scripted", "--stream-json", "go")

    document = events_of(result.stdout)[-1]
    assert (document["response"], program.notes) == ("\x1b[2Janswer 3", [-32601])
    _, second, third = program.prompts
    assert "format it" in second and "Bash(rm *)" in second and "check it" in third
    journal = json.dumps(world.journal(session := document["session"]["id"]))
    assert "intruder" not in journal and max(len(journal), len(result.stdout)) < 1_500_000
    assert "\x1b" not in world.hall("session", "show", session).stdout + world.hall("logs", "lead").stdout
