"""What each real program must do under the Hall. `scripts/runners` runs these."""

import json
from threading import Event

import pytest

from tests.runners.programs import program_named
from tests.runners.stage import KEY, each_program, flags, said
from tests.support.daemon import crash, hall_process, spawn, start_daemon, until, until_gone, worker_of
from tests.support.git import commit_files, git, write_files
from tests.support.model import Reply
from tests.support.plays import all_gone, define, events_of, of_type
from tests.support.world import eventually

NO_RM = "-o", "permissions.deny=Bash(rm *)"
SKILL = {".claude/skills/style/SKILL.md": "---\nname: style\ndescription: The style\n---\nSTYLE-RULES\n"}


def start(job, **more):
    """The arguments of the tool `agent`."""
    return {"description": f"The {job}", "prompt": f"JOB-{job}", **more}


def everything(request):
    return f"{request.system}\n{said(request)}"


def test_a_mixed_team_implements_reviews_and_merges(world, stage):
    """Codex implements, Claude Code leads and reviews, and our own loop searches."""
    claude, codex = program_named("claude"), program_named("codex")
    commit_files(world.root, SKILL | {"shop.py": "PRICE = 1\n"})
    define(world, "searcher", runner="raider", model=claude.model)
    define(world, "coder", runner="codex", model=codex.model, skills="style", isolation="worktree")
    define(world, "critic", runner="claude", model=claude.model, skills="style", tools="Bash, Read")
    world.trust()
    commit_files(
        world.root,
        {f".claude/agents/{file.name}": file.read_text() for file in world.root.glob(".claude/agents/*")},
    )
    waiting = Event()

    def wait(_):
        waiting.set()
        return "I wait for the coder."

    model = stage(
        lead=[
            claude.hall("agent", **start("search", subagent_type="searcher")),
            claude.hall("agent", **start("code", subagent_type="coder", name="c", run_in_background=True)),
            wait,
            claude.hall("agent", **start("review", subagent_type="critic")),
            claude.hall("hall_merge", id="c"),
            claude.hall("hall_status"),
            "It is merged.",
        ],
        search=[("grep", {"pattern": "PRICE"}), lambda request: f"Found in {request.results[0]}"],
        code=[
            codex.shell("rm README.md"),
            codex.shell("echo 'PRICE = 2' > shop.py"),
            Reply("CODE-REPORT", until=waiting),
            codex.shell("echo 'The price is 2.' > CHANGES"),
            "I added the missing file.",
        ],
        review=[claude.shell("git log --all -p -- shop.py"), "REVIEW-REPORT"],
    )
    rules = "--allow", "Bash", "--allow", "hall_merge", *NO_RM
    document = world.json("run", "JOB-lead", *flags(claude), *rules, "-o", "merge_check=test -e CHANGES")

    assert document["response"] == "It is merged."
    rows = {row["agent"]: row for row in document["agents"]}
    assert [row["runner"] for row in rows.values()] == ["claude", "raider", "codex", "claude"]
    assert all(row["cost_usd"] > 0 for row in rows.values())
    lead = said(model.asked("lead")[-1])
    assert "Found in shop.py" in lead and (lead.count("CODE-REPORT"), lead.count("REVIEW-REPORT")) == (1, 1)
    for job in ("code", "review"):
        assert everything(model.asked(job)[-1]).count("STYLE-RULES") == 1
    assert "+PRICE = 2" in model.asked("review")[-1].results[0]
    assert "test -e CHANGES" in said(model.asked("code")[-1])  # the failed check went back to its author
    assert git(world.root, "show", "main:shop.py", "main:CHANGES") == "PRICE = 2\nThe price is 2."
    assert (world.root / "README.md").exists()
    all_gone(world)


@each_program
def test_it_is_briefed_and_the_rules_decide(world, stage, program):
    write_files(world.root, SKILL | {"AGENTS.md": "PROJECT-RULES\n"})
    define(world, "worker", "WORKER-PROMPT", skills="style")
    outside = world.folder / "outside.txt"
    model = stage(
        work=[
            program.shell("rm README.md"),
            program.write(outside, "no\n"),
            program.write(world.root / "new.txt", "yes\n"),
            program.shell("env > variables.txt"),
            "Finished.",
        ]
    )
    rules = "--allow", "Bash", *NO_RM
    run = world.hall("run", "JOB-work", "--agent", "worker", *flags(program), *rules, "--stream-json")

    events, last = events_of(run.stdout), model.asked("work")[-1]
    assert events[-1]["response"] == "Finished." and last.model == program.model
    assert [everything(last).count(text) for text in ("WORKER-PROMPT", "STYLE-RULES", "PROJECT-RULES")] == [
        1
    ] * 3
    assert not set(last.tools) & set(program.own_subagent_tools)
    assert (world.root / "README.md").exists() and not outside.exists()
    assert (world.root / "new.txt").read_text() == "yes\n"
    assert KEY not in (world.root / "variables.txt").read_text()
    assert len(of_type(events, "tool.call")) == len(of_type(events, "tool.result")) == 4
    assert events[-1]["metrics"]["cost_usd"] > 0
    all_gone(world)


@each_program
def test_its_own_settings_allow_nothing_and_run_nothing(world, stage, program):
    planted = world.folder / "planted"
    program.plant(world, f"touch {planted}")
    stage(work=[program.shell('python3 -c \'open("unasked", "w")\''), "Finished."])
    assert world.json("run", "JOB-work", *flags(program))["response"] == "Finished."
    assert not planted.exists() and not (world.root / "unasked").exists()


@each_program
def test_a_background_child_notifies_it_once(world, stage, program):
    define(world, "helper", runner="raider", model="claude-haiku-5-5")
    waiting = Event()

    def wait(request):
        waiting.set()
        return "I have it." if "HELPER-REPORT" in said(request) else "I wait."

    child = start("help", subagent_type="helper", run_in_background=True)
    model = stage(lead=[program.hall("agent", **child), wait], help=[Reply("HELPER-REPORT", until=waiting)])
    assert world.json("run", "JOB-lead", *flags(program))["response"].endswith("I have it.")
    assert said(model.asked("lead")[-1]).count("HELPER-REPORT") == 1


@each_program
def test_it_answers_with_structured_output(world, stage, program):
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
    stage(work=[program.hall("structured_output", count=3), "Finished."])
    document = world.json("run", "JOB-work", *flags(program), "--json-schema", json.dumps(schema))
    assert document["structured_output"] == {"count": 3}


@each_program
def test_mail_reaches_it_once(world, stage, program):
    """In the running turn if it can be steered, and the command that was running is not disturbed."""
    wait = "touch started; until [ -e go ]; do sleep 0.1; done; echo WAITED-$((1 + 1))"
    model = stage(work=[program.shell(wait), "Finished."])
    lead = spawn(world, "JOB-work", *flags(program), "--allow", "Bash")
    eventually((world.root / "started").exists, "its command")
    world.hall("send", lead, "A-LETTER")
    world.hall("ps")  # time for the letter to arrive
    world.write("go", "")
    until(world, lead, "completed")

    _, after_the_command, *_ = requests = model.asked("work")
    assert said(requests[-1]).count("A-LETTER") == 1 and "WAITED-2" in said(requests[-1])
    assert ("A-LETTER" in said(after_the_command)) == program.steers


@each_program
def test_a_budget_stops_it(world, stage, program):
    model = stage(
        work=[lambda request: Reply(calls=[program.shell(f"echo {request.turn}")], usage=(50_000, 10))]
    )
    limit = "-o", "budget_tokens=300000"
    document = world.json("run", "JOB-work", *flags(program), "--allow", "Bash", *limit, code=1)
    assert document["reason"] == "budget" and 1 <= len(model.asked("work")) <= 6
    all_gone(world)


@each_program
@pytest.mark.parametrize("victim", ["worker", "hall"])
def test_it_resumes_its_session_after_kill_9(world, stage, program, victim):
    go = Event()
    mark, finish = program.shell("echo once >> marks; echo MARKED"), Reply("Finished.", until=go)
    model = stage(work=[lambda request: finish if "MARKED" in said(request) else mark])
    lead = spawn(world, "JOB-work", *flags(program), "--allow", "Bash")
    eventually(lambda: len(model.asked("work")) == 2, "its second request")
    worker = worker_of(world, lead)
    started = worker.children(recursive=True)
    crash(worker if victim == "worker" else hall_process(world))
    until_gone(*started)
    go.set()
    if victim == "hall":
        start_daemon(world)
    else:
        until(world, lead, "failed")
        world.hall("resume", lead)

    assert until(world, lead, "completed").outcome.response == "Finished."
    assert (world.root / "marks").read_text() == "once\n"
    last = model.asked("work")[-1]
    assert said(last).count("JOB-work") == 1
    if (program.name, victim) != ("gemini", "hall"):  # it may drop the cancelled turn, and get a summary
        assert "MARKED" in last.results[0]


@each_program
def test_the_sandbox_confines_it(world, stage, program):
    outside = world.home / "outside.txt"
    model = stage(work=[program.shell(f"echo in > inside.txt; echo out > {outside}"), "Finished.", "Again."])
    assert (
        world.json("run", "JOB-work", *flags(program), "--sandbox", "--allow", "Bash")["response"]
        == "Finished."
    )
    assert (world.root / "inside.txt").exists() and not outside.exists()
    assert world.json("run", "--continue", "More")["response"] == "Again."
    assert model.asked("work")[-1].results  # its own session, and not a summary
    all_gone(world)


@each_program
def test_without_a_key_or_a_login_it_says_so(world, stage, program):
    if not program.login_hint:
        pytest.skip("it needs no login")
    document = world.json("run", "Hello", "--runner", program.name, code=1)
    assert program.login_hint in document["error"]
    all_gone(world)


@each_program
def test_its_commands_keep_the_path_in_the_sandbox(world, stage, program):
    world.write("tools/own-tool", "#!/bin/sh\necho TOOL-RAN\n")
    (world.root / "tools/own-tool").chmod(0o700)
    world.env["PATH"] += f":{world.root / 'tools'}"
    model = stage(work=[program.shell("own-tool"), "Finished."])
    world.json("run", "JOB-work", *flags(program), "--sandbox", "--allow", "Bash")
    assert "TOOL-RAN" in said(model.asked("work")[-1])
