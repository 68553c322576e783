import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from hall.config.hall_file.reader import FILE, read_hall_config
from hall.surfaces.commands.setup.hall_file_edits import TEMPLATE, add_raider, create_config
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.settings import Raider

NEW = "  new:\n    model: m\n"


def test_init_then_add_raider_gives_a_file_that_doctor_passes(world):
    assert "hall add-raider" in world.hall("init").stdout
    assert "slot" in world.hall("add-raider", "1bjorn", "--agent", "Plan", "-e", "OpenAI", "-m", "x").stdout
    report = world.json("doctor", env={"OPENAI_API_KEY": "a-key"})
    assert report["raiders"] == [
        {"name": "1bjorn", "agent": "Plan", "engine": "openai", "model": "x", "persona": None, "packs": []}
        | {"deliver": None, "runner": None}
    ]
    assert report["problems"] == []


def test_the_templates_example_works_once_uncommented(world):
    example = [line[1:] for line in TEMPLATE.splitlines(keepends=True) if line.startswith("#   ")]
    world.write(FILE, TEMPLATE + "".join(example))
    config = read_hall_config(world.root)
    assert config.raiders == {
        "reviewer": Raider(
            agent="Explore",
            engine="anthropic",
            model="sonnet",
            runner="claude",
            persona="polite",
            allow=("Bash(pytest:*)",),
            waits_for_approval=True,
        )
    }
    assert config.warnings == ()


def test_init_never_overwrites(world):
    file = world.write(FILE, "mine")
    with pytest.raises(RaiderError, match="exists"):
        create_config(world.root)
    assert file.read_text() == "mine"


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# only this\n", f"# only this\nraiders:\n{NEW}"),
        ("---\ncancel_grace:\t3", f"---\ncancel_grace:\t3\nraiders:\n{NEW}"),
        ("raiders:  # ours\n\n# next\nx:   1\n", f"raiders:  # ours\n{NEW}\n# next\nx:   1\n"),
        ("raiders:\nx: 1\n", f"raiders:\n{NEW}x: 1\n"),
        *((f"raiders: {no}  # none\n", f"raiders:  # none\n{NEW}") for no in ("{}", "[]", "~", "null")),
        (
            "raiders:\n    a:   # é😀\n      model: 'x'\n      # engine: y\n\n# next\nx:\n- ~\n",
            "raiders:\n    a:   # é😀\n      model: 'x'\n      # engine: y\n"
            "    new:\n        model: m\n\n# next\nx:\n- ~\n",
        ),
        ("raiders:\n  a: &a {}\n  b: *a\n...\n", f"raiders:\n  a: &a {{}}\n  b: *a\n{NEW}...\n"),
        ("  raiders:\n    a:\n  x: 1\n", "  raiders:\n    a:\n    new:\n      model: m\n  x: 1\n"),
        ("raiders: {a: {}}  # b\n", "raiders: {new: {model: m}, a: {}}  # b\n"),
        ('{"raiders": {}}\n', '{"raiders": {new: {model: m}}}\n'),
        ("{}\n", "{raiders: {new: {model: m}}}\n"),
    ],
)
def test_the_rest_of_the_file_stays_byte_for_byte(world, before, after, start, newline):
    file = world.root / FILE
    file.write_text(start + before, newline=newline)
    add_raider(world.root, "new", model="m")
    assert file.read_bytes().decode() == start + after.replace("\n", newline)


def test_names_and_values_stay_text_for_any_yaml_reader(world):
    names = ["1bjorn", "no", "On", "123", "1.10", "null", "true", "0x1f", "1_000", "2024-01-01", "Björn"]
    expected = {name: {"model": name} for name in names} | {"a": {"model": "x: #{y}"}, "b": {"model": "1:30"}}
    for name, fields in expected.items():
        add_raider(world.root, name, **fields)
    assert yaml.safe_load((world.root / FILE).read_text())["raiders"] == expected


def test_a_raider_named_after_a_definition_uses_it(world):
    assert add_raider(world.root, "1Plan") == {"agent": "Plan"}
    assert add_raider(world.root, "plain") == {}
    assert read_hall_config(world.root).raiders == {"1Plan": Raider(agent="Plan"), "plain": Raider()}


@pytest.mark.parametrize(
    ("text", "name", "fields", "words"),
    [
        ("raiders:\n  123:\n", "123", {}, "already in"),
        *(("", name, {}, "cannot be a raider's name") for name in ("", "a b", "-a", "../a", "a\n", "a" * 65)),
        ("", "a", {"agent": "Pln"}, "Did you mean 'Plan'"),
        ("", "a", {"engine": "opnai"}, "did you mean 'openai'"),
        ("", "a", {"model": "x\ny"}, "not a model's id"),
        ("raiders:\n\ta:\n", "b", {}, f"{FILE}:2: "),
        ("x: &x {a: {}}\nraiders: *x\n", "b", {}, "by hand"),
    ],
)
def test_a_refusal_leaves_the_file_alone(world, text, name, fields, words):
    file = world.write(FILE, text)
    with pytest.raises(RaiderError, match=words):
        add_raider(world.root, name, **fields)
    assert (file.read_text(), list(world.root.iterdir())) == (text, [file])


def test_a_link_and_its_targets_mode_are_kept(world):
    target = world.write("shared/hall.yml", "raiders:\n")
    target.chmod(0o640)
    (world.root / FILE).symlink_to(target)
    add_raider(world.root, "new", model="m")
    assert (target.read_text(), target.stat().st_mode & 0o777) == (f"raiders:\n{NEW}", 0o640)
    assert (world.root / FILE).is_symlink()


def test_a_full_disk_loses_nothing(world, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    file = world.write(FILE, "raiders:\n")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(RaiderError, match="No space left"):
        add_raider(world.root, "new")
    assert (file.read_text(), list(world.root.iterdir())) == ("raiders:\n", [file])


def test_writers_at_the_same_time_lose_no_entry(world):
    names = [f"r{number}" for number in range(12)]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: add_raider(world.root, name), names))
    assert set(read_hall_config(world.root).raiders) == set(names)
