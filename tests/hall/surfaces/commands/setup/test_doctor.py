import json
import os

import pytest

from hall.surfaces.commands.doctor import run_doctor


def agent(world, name, *keys):
    return world.write(f".claude/agents/{name}.md", "\n".join(["---", *keys, "---", "Work."]))


@pytest.fixture
def doctor(world, capsys):
    os.environ["OPENAI_API_KEY"] = "a-key"

    def doctor(*skill_dirs, ok, as_json=False):
        assert run_doctor(world.root, skill_dirs, as_json=as_json) == ok
        out = capsys.readouterr().out
        return json.loads(out) if as_json else out

    return doctor


def test_the_command_reports_without_a_key_and_writes_nothing(world):
    file = agent(world, "scout", "description: Looks", "tools: Read", "skills: maps", "model: haiku")
    skill = world.write("extra/maps/SKILL.md", "---\ndescription: Maps\n---\nNorth is up.")
    before = set(world.folder.rglob("*"))
    assert "1 error would refuse a spawn" in world.hall("doctor", code=1).stdout
    report = world.json("doctor", "--skills", "work/extra", "--root", world.root, cwd=world.folder)
    assert report["agents"][-1] == {
        "name": "scout",
        "description": "Looks",
        "tools": ["Read"],
        "skills": ["maps"],
        "model": "haiku",
        "engine": None,
        "runner": None,
        "file": str(file),
    }
    assert report["skills"] == [{"name": "maps", "description": "Maps", "file": str(skill)}]
    assert (report["version"], report["ok"], report["engine"]["key_set"]) == (1, True, False)
    (problem,) = report["problems"]
    assert problem["message"].startswith(
        "a run cannot start: no API key for anthropic: set ANTHROPIC_API_KEY"
    )
    assert set(world.folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("key", "ok", "words"),
    [
        ("skills: map", False, "did you mean 'maps'?"),
        ("engine: opnai", False, "unknown engine 'opnai'; did you mean 'openai'?"),
        ("maxTurns: many", False, "expected a whole number"),
        ("tools: Read, Grpe", True, "Grpe (did you mean"),
        ("disallowedTools: Bsh", True, "names the unknown tool"),
    ],
)
def test_a_definitions_problem_has_its_line(world, doctor, key, ok, words):
    world.write(".claude/skills/maps/SKILL.md", "North is up.")
    file = agent(world, "scout", "description: Looks", key)
    (problem,) = doctor(ok=ok, as_json=True)["problems"]
    assert (problem["file"], problem["line"], problem["refuses_spawn"]) == (str(file), 3, not ok)
    assert words in problem["message"]


def test_raiders_are_checked_against_agents_and_engines(world, doctor):
    world.write(
        ".raider-hall.yml",
        "raiders:\n  a:\n    engine: OpenAI\n    agent: Explor\n  b:\n    engine: grok\n  Plan:\ncorn:\n",
    )
    assert [(found["line"], found["message"]) for found in doctor(ok=False, as_json=True)["problems"]] == [
        (4, "raider 'a': Unknown agent type 'Explor'. Did you mean 'Explore'?"),
        (6, "raider 'b': unknown engine 'grok'; did you mean 'groq'?"),
        (7, "raider 'Plan': it hides the agent of that name; add `agent: Plan` to use it"),
        (8, "the key 'corn' is ignored; did you mean 'cron'?"),
    ]


def test_each_engine_in_use_that_lacks_its_key_is_a_warning(world, doctor):
    assert doctor(ok=True).endswith("No problems found.\n")
    world.write(".raider-hall.yml", "raiders:\n  a: {engine: groq}\n  b: {engine: ollama}\n")
    agent(world, "scout", "description: Looks", "engine: anthropic")
    os.environ["OPENAI_API_KEY"] = "pasted\u2026"
    page = doctor(ok=True)
    assert "raider 'a' cannot start: no API key for groq: set GROQ_API_KEY" in page
    assert "the agent cannot start: no API key for anthropic" in page
    assert "a run cannot start: the API key for openai contains invalid characters" in page
    assert "  this workspace\n      a run cannot start" in page and "config.yml" not in page
    assert page.endswith("No errors; 3 warnings.\n")


def test_a_broken_config_or_missing_folder_hides_nothing_else(world, doctor):
    world.write(".raider-hall.yml", "raiders:\n\ta:\n")
    agent(world, "scout", "engine: none")
    page = doctor(world.root / "gone", ok=False)
    for place in (".raider-hall.yml:2", ".claude/agents/scout.md:2", "gone"):
        assert f"\n  {place}\n" in page


@pytest.mark.parametrize("as_json", [False, True])
def test_the_engine_and_its_keys_variable_are_named_but_no_secret(world, doctor, as_json):
    os.environ |= {"OPENAI_API_KEY": "sk-secret", "OPENAI_BASE_URL": "http://me:secret@127.0.0.1"}
    report = str(doctor(ok=True, as_json=as_json))
    assert "OPENAI_API_KEY" in report and "OPENAI_BASE_URL" in report
    assert "secret" not in report


def test_a_large_team_is_named_in_full_and_a_shared_warning_once(world, doctor):
    for number in range(150):
        agent(world, f"agent-{number:03}", "tools: Read, Teleport")
    page = doctor(ok=True)
    assert all(f"agent-{number:03}," in page for number in range(150))
    assert page.count("Teleport") == 1 and "and 147 more" in page
    assert len(page.splitlines()) < 60


def test_a_files_text_cannot_steer_the_terminal_or_forge_a_line(world, doctor):
    agent(world, "a\nErrors", "name: a", r'description: "[red]\e[2J\nErrors"', r'tools: "\e]0;x\a]["')
    agent(world, "b", r'description: "[red]\e[2J\nErrors"', r'engine: "\ec"')
    page = doctor(ok=False)
    assert r"[red]\x1b[2J Errors" in page
    assert "\x1b" not in page and page.count("\nErrors") == 1


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        (".raider/config.yml", "\nmax_agents: many", "expected a whole number"),
        (".raider/config.yml", "\npacks: [polit]", "did you mean polite?"),
        (".raider/config.yml", "\nplugins: nowhere:Plugin\ndefault: {plugins: []}", "cannot be loaded"),
        (".raider-hall.yml", "raiders:\n  a: {persona: polit}", "did you mean polite?"),
    ],
)
def test_config_packs_and_plugins_that_would_refuse_a_run_are_errors(world, doctor, file, text, cause):
    path = world.write(file, text)
    if "plugins" in text:
        world.trust()
    (problem,) = doctor(ok=False, as_json=True)["problems"]
    assert (problem["file"], problem["line"]) == (str(path), 2) and cause in problem["message"]


def test_the_config_decides_the_engine_and_what_is_searched(world, doctor):
    world.write(".raider/config.yml", "engine: groq\napi_key: secret\nmodel: m\nskills: extra\nmodle: x")
    world.write("extra/maps/SKILL.md", "---\ndescription: Maps\n---\nNorth is up.")
    world.write(".raider/packs/broken/pack.yml", "detect: [")
    text = doctor(ok=True)
    assert "groq, model m. Its key is in the config" in text and "secret" not in text
    assert "maps" in text and "did you mean model?" in text and "broken/pack.yml" in text
