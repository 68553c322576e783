import json
import subprocess

import psutil

from tests.support.daemon import echo, hall_process, is_alive, spawn, start_daemon, until, until_gone
from tests.support.mcp import noted, raw_entry, stubborn_children
from tests.support.plays import agent, all_gone, asked, calls, play
from tests.support.world import eventually

PROMISED_SECONDS = 10
SECRET = "s3cret-of-the-server"


def configure(world, **servers):
    (world.home / ".raider").mkdir(exist_ok=True)
    (world.home / ".raider" / "config.yml").write_text(json.dumps({"mcp": servers}))


def raw(tool):
    return calls((f"mcp__raw__{tool}", {}))


def test_a_team_shares_the_reference_servers_and_continues_without_a_broken_one(world, model):
    subprocess.run(["git", "init", "-q", world.root], env=world.env, check=True)
    world.write("untracked-notes.txt", "")
    mark = {"TEST_WORLD": "${TEST_WORLD}"}
    configure(
        world,
        time={"command": "mcp-server-time", "env": mark},
        git={"command": "mcp-server-git", "args": ["--repository", "."], "env": mark},
        raw=raw_entry(world, "odd", env={"TOKEN": "${SERVER_TOKEN}"}),
        broken={"command": "no-such-server"},
    )
    noon = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    status = "mcp__git__git_status", {"repo_path": str(world.root)}
    server = model(
        play(
            lead=[calls(agent("clock"), agent("files")), raw("crash"), echo],
            clock=[calls(("mcp__time__convert_time", noon)), echo],
            files=[calls(status), echo],
        )
    )
    allowed = [word for name in ("time", "git", "raw") for word in ("--allow", f"mcp__{name}")]
    run = world.hall("run", "lead", *allowed, env={"SERVER_TOKEN": SECRET})
    assert "T21:00:00+09:00" in asked(server, "clock")[-1].last
    assert "untracked-notes.txt" in asked(server, "files")[-1].last
    assert "it exited with code 3; its stderr ends: out of cheese" in run.stdout
    assert "cannot run no-such-server" in run.stderr
    assert noted(world).count("start") == 1
    all_gone(world)
    written = [file for file in world.root.rglob("*") if file.is_file()]
    assert [file for file in written if SECRET.encode() in file.read_bytes()] == []


def test_a_server_outlives_a_fork_server_but_neither_its_supervisor_nor_the_hall(world, model):
    world.forks = False  # so that the Hall has only its own children
    configure(world, raw=raw_entry(world))
    model(play(spawn=[raw("spawn"), raw("who"), echo], who=[raw("who"), echo]))
    start_daemon(world)
    hall = hall_process(world)
    (fork_server,) = hall.children()

    def serving(task):
        lead = until(world, spawn(world, task, "--allow", "mcp__raw"), "completed")
        return psutil.Process(json.loads(lead.outcome.response)["pid"])

    server = serving("spawn")
    children = eventually(lambda: stubborn_children(hall), "the server's children")
    fork_server.kill()
    assert serving("who") == server
    assert all(map(is_alive, children))

    (fork_server,) = set(hall.children()) - {server.parent()}
    server.parent().kill()
    until_gone(server, *children, seconds=PROMISED_SECONDS)
    assert serving("spawn") != server
    assert is_alive(fork_server)

    eventually(lambda: stubborn_children(hall), "the new server's children")
    family = hall.children(recursive=True)
    hall.kill()
    until_gone(*family, seconds=PROMISED_SECONDS)
    assert world.processes() == []


def test_a_claude_code_server_gives_instructions_prompts_and_resources(world, model):
    servers = {name: raw_entry(world, "rich", env={"AS": name}) for name in ("raw", "barred")}
    (world.home / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
    world.write(".claude/settings.json", json.dumps({"permissions": {"deny": ["mcp__barred"]}}))
    reads = [("read_mcp_resource", {"server": name, "uri": "note://b"}) for name in servers]
    steps = [calls(("ListMcpResourcesTool", {}), *reads, ("mcp__raw__who", {})), echo]
    server = model(play(**{"<command-message>mcp__raw__review_pr</command-message>": steps}))

    task = '/mcp__raw__review_pr 7 "the tests" of it\nSee also'
    run = world.hall("run", task, "--permission-mode", "bypassPermissions", "--json")
    first, second = (json.dumps(request.body) for request in server.requests)
    assert "Review {'number': '7', 'focus': 'the tests of it'}\\nSee also" in first
    assert first.count("<mcp-instructions") == first.count("</mcp-instructions>") == 1
    assert "Ask nicely." in first and second.count("Ask nicely.") == 1
    assert "note://plan" in second and second.count("Text of note://b") == 1
    assert "No MCP server barred has resources" in second
    assert [call["tool"] for call in json.loads(run.stdout)["denied"]] == ["mcp__raw__who"]

    server = model(lambda _: "ok")
    mentions = "Compare @raw:note://plan, @barred:note://c and me@raw:note://d"
    chat = world.hall("chat", input=f"{mentions}\n/mcp__raw__review_pr\n/mcp__raw__review_pr 8\n", code=1)
    first, second = server.requests
    assert first.task.count("Text of") == 1 and '<attachment path="raw:note://plan">' in first.task
    assert chat.stderr.count("number is missing") == 1 and "Review {'number': '8'}" in second.last
    all_gone(world)
