"""An outside agent in each of the places that an agent can have in a team."""

import json

from tests.support.daemon import agents, crash, hall_process, start_daemon, until
from tests.support.git import git, make_repository
from tests.support.mcp import noted, raw_entry
from tests.support.plays import all_gone, define
from tests.support.world import eventually

RUNNER = ("--runner", "scripted")
COMMIT = "git -c user.name=T -c user.email=t@example.com commit -qam change"


def test_a_lead_has_the_halls_tools_and_an_author_gets_back_its_conflict_and_failed_check(world, outside):
    def smith(agent):
        if len(agent.heard) == 1:
            agent.note({"smith": agent.tools(), "claimed": agent.hall("task_claim")})
            agent.hall("task_update", id=1, status="completed")
        text = ["smith", "bad", "both"][len(agent.heard) - 1]
        agent.run(f"echo {text} > file; {COMMIT}")
        return f"Wrote {text}."

    def lead(agent):
        if len(agent.heard) == 1:
            agent.note({"lead": agent.tools(), "skill": agent.hall("skill", skill="forging")})
            agent.note({"who": agent.hall("mcp__raw__who"), "crash": agent.hall("mcp__raw__crash")})
            agent.hall("task_create", subject="Forge it")
            task = {"description": "Forge", "prompt": "SMITH", "subagent_type": "smith", "name": "smith"}
            agent.hall("agent", **task, isolation="worktree", run_in_background=True)
        elif "Wrote smith." in agent.prompt:
            agent.run(f"echo lead > file; {COMMIT}")
            agent.note({"merge": agent.hall("hall_merge", id="smith")})
        elif "not-done" in agent.prompt:
            agent.write("done", "at last\n")
        return "Led."

    def play(agent):
        return (lead if "LEAD" in agent.heard[0] else smith)(agent)

    make_repository(world.root, {"file": "start\n", ".gitignore": "*.log\n.claude\n"})
    define(world, "smith", tools="Bash, TaskClaim, TaskUpdate")
    world.write(".claude/skills/forging/SKILL.md", "---\ndescription: How to forge\n---\nStrike while hot.\n")
    (world.home / ".raider").mkdir()
    (world.home / ".raider/config.yml").write_text(json.dumps({"mcp": {"raw": raw_entry(world)}}))
    world.allow("Bash", "Edit", "hall_merge", "mcp__raw__who")
    program = outside(play)
    checks = "--until", "test -e done || { echo not-done; false; }", "-o", "merge_check=! grep bad file"

    document = world.json("run", "LEAD", *RUNNER, *checks)

    notes = {key: value for note in program.notes for key, value in note.items()}
    assert {"agent", "send_message", "hall_merge", "mcp__raw__who"} <= {*notes["lead"]}
    assert not {"bash", "read_file", "structured_output"} & {*notes["lead"]}
    assert notes["smith"] == ["task_claim", "task_update"] and "Forge it" in notes["claimed"]
    assert "Strike while hot." in notes["skill"]
    assert "pid" in notes["who"] and notes["crash"].startswith("error: Permission")
    assert noted(world).count("who") == 1 and [call["tool"] for call in document["denied"]] == [
        "mcp__raw__crash"
    ]
    assert git(world.root, "show", "main:file") == "both", notes["merge"]
    assert document["goal"]["passed"] and document["goal"]["attempts"] == 2
    assert [row["runner"] for row in document["agents"]] == ["scripted"] * 2
    journal = world.journal(document["session"]["id"])
    assert [line["name"] for line in journal if line["type"] == "tool.call"].count("hall_merge") == 1
    assert "+at last" in world.hall("diff", document["agent_id"]).stdout
    all_gone(world)


def test_attempts_and_a_judge_that_needs_a_reminder_and_a_retry_are_steps_of_best_of(world, outside):
    def play(agent):
        if "structured_output" not in agent.tools():
            agent.run("echo good > answer")
            return "Solved."
        if len(agent.heard) == 1:
            return "The second one."
        agent.note([agent.run("touch judged"), agent.hall("structured_output", winner="neither", reason="")])
        agent.hall("structured_output", winner="attempt-2", reason="Clear.")
        return "I have answered."

    make_repository(world.root, {"mine": "1\n"})
    program = outside(play)
    flags = "--best-of", "2", "--until", "grep good answer", "--allow", "Bash", "--deliver", "merge"

    document = world.json("run", "Solve it", *RUNNER, *flags)

    best_of = document["best_of"]
    assert (best_of["winner"], best_of["chosen_by"]) == (best_of["attempts"][1]["id"], "judge")
    [(ran, rejected)] = program.notes
    assert ran is None and "does not fit the schema" in rejected
    assert (document["response"], git(world.root, "ls-files").split()) == ("Solved.", ["answer", "mine"])


def test_a_backlogs_worker_rejoins_its_child_after_a_crash_through_the_relay(world, outside):
    def play(agent):
        return agent.hall("agent", description="Search", prompt="held", subagent_type="searcher")

    hold = {"bash": {"command": "touch began; until test -e go; do sleep 0.02; done"}}
    rules = world.folder / "rules.yml"
    rules.write_text(json.dumps({"rules": [{"turn": 1, "call": hold}, {"say": "Found it."}]}))
    define(world, "searcher", runner="raider")
    world.allow("Bash")
    program = outside(play, http=False)
    flags = *RUNNER, "-e", "script", "-o", f"rules_file={rules}"
    lead = world.hall(
        "spawn", "general-purpose", *flags, "--file", "-", input="- [ ] Delegate\n"
    ).stdout.strip()
    eventually((world.root / "began").exists)

    crash(hall_process(world))
    world.write("go", "")
    start_daemon(world)

    assert "Found it." in until(world, lead, "completed").outcome.response
    assert [each.runner for each in agents(world)] == ["scripted", "raider"]
    assert "Found it." in program.prompts[-1] and program.prompts[-1].endswith("continue the task.")


def test_a_workflows_step_inherits_the_runner_and_the_timeout_ends_it(world, outside):
    def play(agent):
        agent.hang()

    outside(play)
    world.write(".raider-hall.yml", "cancel_grace: 0.1\n")
    world.write(
        ".raider/workflows/one.py", '"""One step."""\nasync def main(flow):\n    await flow.agent("Go")\n'
    )
    world.trust()

    document = world.json("run", "Go", "--agent", "one", *RUNNER, "-o", "timeout=5", code=1)

    assert document["reason"] == "timeout" and document["agents"][1]["runner"] == "scripted"
    all_gone(world)
