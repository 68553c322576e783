from contextlib import suppress

import pytest

from hall.config.columns import Setting
from hall.config.hall_file.keys import KEYS
from hall.config.hall_file.reader import HallConfig, read_hall_config
from hall.config.parsers.values import read_value
from hall.config.sources.loader import load_config
from hall.config.table import FLAGS, SETTINGS
from hall.config.trust import workspace_claims
from raider_worker.protocol.policy import Policy
from raider_worker.protocol.settings import Limits, Settings


def test_a_setting_cannot_be_declared_without_a_trust_class():
    with pytest.raises(TypeError, match="trust"):
        Setting("text", help="Unclassified.")


def test_a_setting_that_needs_trust_says_why():
    """A claim with no text would show the user nothing to review."""
    for key, setting in SETTINGS.items():
        assert bool(setting.trust.effect) == (setting.trust.when not in ("never", "home only")), key


HALL_FILES = {
    "raiders.NAME.agent": "raiders: {a: {agent: Explore}}",
    "raiders.NAME.runner": "raiders: {a: {runner: claude}}",
    "raiders.NAME.engine": "raiders: {a: {engine: openai}}",
    "raiders.NAME.model": "raiders: {a: {model: opus}}",
    "raiders.NAME.persona": "raiders: {a: {persona: terse}}",
    "raiders.NAME.packs": "raiders: {a: {packs: [team]}}",
    "raiders.NAME.permission_mode": "raiders: {a: {permission_mode: bypassPermissions}}",
    "raiders.NAME.allow": "raiders: {a: {allow: [Bash]}}",
    "raiders.NAME.approvals": "raiders: {a: {approvals: wait}}",
    "raiders.NAME.until": "raiders: {a: {until: make}}",
    "raiders.NAME.protect": "raiders: {a: {protect: [tests]}}",
    "raiders.NAME.deliver": "raiders: {a: {deliver: pr}}",
    "intake": "intake: [{label: raider, name: Explore}]",
    "forge_poll_seconds": "forge_poll_seconds: 5",
    "max_fix_rounds": "max_fix_rounds: 0",
    "cron": "cron: [{id: nightly, name: Explore, cron: '0 3 * * *', mission: Look}]",
    "telegram.bots": "telegram: {bots: {ops: {token: BOT_TOKEN, allowlist: [1], routing: {'*': Explore}}}}",
    "launcher": "launcher: ray",
    "ray.address": "launcher: ray\nray: {address: '127.0.0.1:6379'}",
    "ray.listen": "launcher: ray\nray: {listen: '127.0.0.1:7000'}",
    "limits.usd_per_day": "limits: {usd_per_day: 5}",
    "limits.missions": "limits: {missions: 2}",
    "limits.agents": "limits: {agents: 2}",
    "cancel_grace": "cancel_grace: 5",
    "heartbeat_timeout": "heartbeat_timeout: 60",
    "park_after": "park_after: 5",
}


@pytest.mark.parametrize("key", KEYS)
def test_a_key_of_the_hall_file_needs_trust_exactly_where_its_table_says_so(key, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / ".raider-hall.yml").write_text(HALL_FILES[key])

    assert not read_hall_config(tmp_path).warnings
    claims = workspace_claims(load_config(tmp_path, tmp_path / "home"), in_effect_only=True)
    assert bool(claims) == KEYS[key].needs_trust


def test_every_setting_has_a_reader_and_every_flag_sets_a_real_one():
    for key in SETTINGS.keys() - {"hooks"}:
        with suppress(ValueError):
            read_value(key, "1")
    assert {flag.sets for flag in FLAGS.values()} - {""} <= SETTINGS.keys()


def test_the_tables_agree_with_the_structs_that_carry_the_values():
    empty = Settings(engine="script", endpoints={})

    assert tuple(key for key, one in SETTINGS.items() if one.type == "limit") == Limits.__struct_fields__
    assert SETTINGS["permissions.default_mode"].default == Policy().mode
    assert SETTINGS["preferred_lib_target"].default == empty.lib_target
    for setting in (one for one in SETTINGS.values() if one.field):
        assert getattr(empty, setting.field) == (() if setting.adds_up else setting.default)
    for key in ("cancel_grace", "heartbeat_timeout", "park_after"):
        assert float(KEYS[key].default) == getattr(HallConfig(), key)


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"], ["ps"]])
def test_help_and_ps_load_the_table_but_no_other_config_module(world, arguments):
    report = world.hall(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}

    assert {name for name in loaded if name.startswith("hall.config.")} == {
        "hall.config.columns",
        "hall.config.table",
    }
