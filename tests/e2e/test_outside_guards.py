"""The rules, hooks, approvals and sandbox of a run apply to an outside agent."""

import json
import socket

from tests.support.daemon import find, spawn
from tests.support.git import make_repository
from tests.support.programs import need_bwrap
from tests.support.world import eventually


def test_rules_hooks_and_the_worktree_decide_and_the_model_learns_why(world, outside):
    checkout = world.root

    def play(agent):
        if not agent.once():
            return "Done."
        agent.note([agent.run(command) for command in ("ls; rm kept", "echo hooked", "mkfifo unapproved")])
        agent.note([agent.write(checkout / "escaped", "x"), agent.write("inside", "x")])
        where = {"sessionId": agent.id, "path": str(checkout / "escaped"), "content": "", "command": "ls"}
        agent.note(
            [agent.request(name, where).get("error") for name in ("fs/write_text_file", "terminal/create")]
        )
        agent.run("rm kept", ask=False)
        agent.mode = "auto"
        agent.update("current_mode_update", currentModeId="auto")
        agent.wait(lambda: agent.mode == "default")
        agent.wait(lambda: "nobody is there to ask" in " ".join(agent.steered))
        return "Done."

    program = outside(play, steers=True, entry={"profile": "claude"})
    hook = {"command": "grep -q hooked && { echo not that >&2; exit 2; }; true"}
    settings = {
        "permissions": {"deny": ["Bash(rm:*)"]},
        "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [hook]}]},
    }
    world.write("../home/.claude/settings.json", json.dumps(settings))
    make_repository(world.root, {"kept": ""})
    result = world.hall("run", "--json", "--runner", "scripted", "--deliver", "hold", "Try")

    denied = json.loads(result.stdout)["denied"]
    assert [call["by"] for call in denied] == ["rule", "hook", "noninteractive", "worktree"]
    assert "left the mode in which it asks" in result.stderr + result.stdout
    commands, writes, errors = program.notes
    assert commands == [None] * 3 and writes == [None, "1 written"] and all(errors)
    assert "Bash(rm:*)" in (told := " ".join(program.steered)) and "not that" in told
    assert (
        not (checkout / "escaped").exists()
        and "did not ask before bash rm kept" in result.stderr + result.stdout
    )


def test_the_user_answers_its_requests(world, outside):
    def play(agent):
        if agent.once():
            agent.note([agent.run("echo made | tee made"), agent.run("mkfifo no")])
        return "Done."

    program = outside(play, steers=True)
    world.write(".raider-hall.yml", "raiders:\n  bjorn: {approvals: wait, runner: scripted}\n")
    world.trust()
    lead = spawn(world, "Try", name="bjorn")
    eventually(lambda: find(world, lead).request)
    assert "tee made" in world.hall("approve", lead).stdout
    eventually(lambda: (request := find(world, lead).request) and "mkfifo" in request.subject)
    world.hall("deny", lead, "not now")

    assert [call["by"] for call in world.json("wait", lead)["denied"]] == ["user"]
    assert program.notes == [["made\n", None]]


def test_the_sandbox_confines_the_program_itself_and_leaves_it_the_halls_tools(world, outside):
    world.env["PATH"] += f":{need_bwrap()}"
    world.write("../home/.ssh/key", "secret")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

        def play(agent):
            tries = ["touch ~/escaped", "cat ~/.ssh/key", f"bash -c ': > /dev/tcp/127.0.0.1/{port}'"]
            agent.note([agent.run(command, ask=False) for command in tries])
            agent.run("mkfifo made")
            return agent.hall("task_list")

        program = outside(play, http=False)
        with open(world.home / ".raider/config.yml", "a") as config:
            config.write(f"sandbox_allow_write: [{program.folder}]\n")  # for the test's log
        outcome = world.json("run", "--runner", "scripted", "--sandbox", "Try")

    [[written, read, connected]] = program.notes
    assert "Read-only" in written and "No such file" in read and "refused" in connected
    assert outcome["denied"] == [] and (world.root / "made").exists() and "error" not in outcome["response"]
    eventually(lambda: not world.processes())
