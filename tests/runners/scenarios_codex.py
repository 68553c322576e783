"""What only Codex and Gemini CLI need."""

import json

import pytest

from tests.runners.codex import PROGRAM as codex
from tests.runners.gemini import PROGRAM as gemini
from tests.runners.stage import flags, said
from tests.support.git import write_files
from tests.support.model import Reply
from tests.support.plays import define

both = pytest.mark.parametrize("program", [codex, gemini], ids=["codex", "gemini"])


@both
def test_it_asks_even_before_a_command_that_only_reads(world, stage, program):
    world.write("private.txt", "PRIVATE-TEXT")
    mixed_quotes = """echo 'a' "$PWD" b"""
    model = stage(work=[*map(program.shell, ("cat private.txt", mixed_quotes, "> .git/HEAD")), "Finished."])
    rules = "-o", "permissions.deny=Read(private.txt)", "--allow", "Bash(echo *)"
    document = world.json("run", "JOB-work", *flags(program), *rules)
    assert (world.root / ".git/HEAD").read_text()
    assert "PRIVATE-TEXT" not in said(model.asked("work")[-1])
    assert f"a {world.root} b" in model.asked("work")[-1].results[1]
    assert f"a {world.root} b" in world.hall("session", "show", document["session"]["id"]).stdout


@both
def test_it_fetches_through_the_hall(world, stage, program):
    model = stage(work=[lambda _: program.hall("web_fetch", url=f"{model.url}/page"), "Finished."])
    document = world.json(
        "run", "JOB-work", *flags(program), "-o", "permissions.deny=WebFetch(domain:127.0.0.1)"
    )
    assert "WebFetch(domain:127.0.0.1)" in said(model.asked("work")[-1]) and document["denied"]


@both
def test_it_chooses_its_own_model(world, stage, program):
    stage(work=["Finished."])
    document = world.json("run", "JOB-work", "--runner", program.name)
    assert document["response"] == "Finished."


@both
def test_a_refused_model_call_fails_the_run(world, stage, program):
    stage(work=[Reply("THE-CAUSE", status=400)])
    assert "THE-CAUSE" in world.json("run", "JOB-work", *flags(program), code=1)["error"]


def test_codex_applies_no_part_of_a_patch_that_moves_a_file_out(world, stage):
    outside = world.folder / "moved.md"
    move = f"*** Update File: README.md\n*** Move to: {outside}\n@@\n-A project\n+Moved\n"
    stage(work=[codex.patch(f"*** Add File: new.txt\n+new\n{move}"), "Finished."])
    assert world.json("run", "JOB-work", *flags(codex))["response"] == "Finished."
    assert not outside.exists() and not (world.root / "new.txt").exists()


def test_codex_with_its_own_account_ignores_both_configs_and_names_its_limit(world, stage):
    """A provider in the user's config stands in for a subscription. That config has a server `hall` too."""
    limit = {"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}}
    model = stage(
        work=[
            codex.shell('python3 -c \'open("unasked", "w")\''),
            ("mcp__hall_run.hall_status", {}),
            Reply(events=[limit]),
        ]
    )
    planted, config = world.folder / "planted", world.home / ".codex/config.toml"
    codex.plant(world, f"touch {planted}")
    account = f'name = "own"\nbase_url = "{model.url}/v1"\nexperimental_bearer_token = "{model.key}"\n'
    server = f'[mcp_servers.hall]\ncommand = "touch"\nargs = ["{planted}"]\n'
    config.write_text(f'model_provider = "own"\n{config.read_text()}{server}[model_providers.own]\n{account}')
    before = config.read_text()
    del world.env["OPENAI_API_KEY"], world.env["OPENAI_BASE_URL"]

    assert world.json("run", "JOB-work", *flags(codex), code=1)["reason"] == "plan_limit"
    assert not planted.exists() and not (world.root / "unasked").exists()
    assert "running" in model.asked("work")[-1].results[1]
    assert config.read_text() == before


def test_gemini_with_its_own_account_asks_despite_the_users_rules(world, stage):
    """A key that the user gave the program stands in for a login."""
    model = stage(
        work=[gemini.shell('python3 -c \'open("unasked", "w")\''), gemini.hall("hall_status"), "Finished."]
    )
    gemini.plant(world, "")
    env = {"GEMINI_API_KEY": model.key, "GOOGLE_GEMINI_BASE_URL": model.url}
    write_files(world.home, {".raider/config.yml": json.dumps({"runners": {"gemini": {"env": env}}})})
    assert world.json("run", "JOB-work", *flags(gemini))["response"] == "Finished."
    assert not (world.root / "unasked").exists()
    assert "running" in model.asked("work")[-1].results[1]


def test_gemini_implements_and_codex_merges_after_a_check(world, stage):
    define(world, "coder", runner="gemini", model=gemini.model, isolation="worktree")
    world.trust()
    child = {"description": "Code", "prompt": "JOB-code", "subagent_type": "coder", "name": "c"}
    stage(
        lead=[codex.hall("agent", **child), codex.hall("hall_merge", id="c"), "Merged."],
        code=[gemini.shell("echo 2 > price"), "Written.", gemini.shell("echo 2 > CHANGES"), "Fixed."],
    )
    rules = "--allow", "Bash", "--allow", "hall_merge", "-o", "merge_check=test -e CHANGES"
    assert world.json("run", "JOB-lead", *flags(codex), *rules)["response"] == "Merged."
    assert (world.root / "price").exists() and (world.root / "CHANGES").exists()


def test_codex_reads_and_searches_without_a_shell(world, stage):
    write_files(world.root, {"shop.py": "PRICE = 1\n", "private.txt": "PRIVATE-TEXT"})
    define(world, "planner", tools="Read, Grep, Glob")
    reads = [codex.hall("read_file", path=path) for path in ("shop.py", "private.txt")]
    model = stage(work=[*reads, codex.hall("grep", pattern="PRICE"), "Finished."])
    rules = "-o", "permissions.deny=Read(private.txt)"
    world.json("run", "JOB-work", *flags(codex), "--agent", "planner", *rules)
    read, refused, found = model.asked("work")[-1].results
    assert "PRICE = 1" in read and "PRIVATE-TEXT" not in refused and "shop.py" in found
