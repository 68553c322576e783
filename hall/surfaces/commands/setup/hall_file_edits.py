"""`hall init` and `hall add-raider`: writing `.raider-hall.yml`."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ruamel.yaml.error import YAMLError

from briefing import ReadError
from briefing.yamltext import Value, load_yaml
from hall.config.atomic_files import locked_for_writing, write_atomically
from hall.config.hall_file.reader import FILE, read_hall_config
from hall.config.parsers.values import engine_name_error
from hall.config.runners import runners_of
from hall.config.sources.loader import load_config
from hall.surfaces.commands.setup.workspace_checks import agent_error, same_named_agent, workspace_catalogue
from hall.surfaces.commands.setup.yaml_splice import add_entry
from raider_worker.prompt.runner_choice import runner_name_error
from raider_worker.protocol.errors import ConfigError, RaiderError, UsageError

TEMPLATE = """\
# The Hall of this workspace. It reads this file again for each spawn; `hall doctor` checks it.

# Seconds that a cancelled process gets between SIGTERM and SIGKILL.
cancel_grace: 2

# Limits for the whole Hall: dollars in any 24 hours, and missions and agents at work at once.
# limits: {usd_per_day: 20, missions: 4, agents: 16}

# Jobs, Telegram bots and intake rules work while `hall start` runs, once `hall trust` has shown them to you.
# cron: [{id: nightly, name: reviewer, cron: "30 2 * * *", mission: Review today's commits}]
# telegram: {bots: {ops: {token: TELEGRAM_BOT_TOKEN, allowlist: [123456789], routing: {"*": reviewer}}}}
# intake: [{label: raider, name: reviewer, deliver: pr}]

# Names for `hall spawn NAME MISSION`. Add one with `hall add-raider NAME`, or by hand:
#
#   reviewer:            # spawned as 1reviewer, it takes one mission at a time, in one session
#     agent: Explore     # an agent definition; every key is optional
#     engine: anthropic  # default: the definition's, else the first with a key
#     model: sonnet      # an id or a tier
#     runner: claude     # an outside agent; `hall doctor` lists them
#     persona: polite    # a pack; `packs: [git-guru]` switches on more
#     allow: ["Bash(pytest:*)"]  # without asking; this and `permission_mode` need `hall trust`
#     approvals: wait    # for `hall approve`, where other calls would be refused
raiders:
"""

_NAME = re.compile(r"\w[\w.-]{0,63}")


def create_config(root: Path) -> None:
    with locked_for_writing(root / FILE) as file:
        if os.path.lexists(root / FILE):
            raise RaiderError(
                f"{root / FILE} exists and is left unchanged; `hall add-raider NAME` adds to it"
            )
        write_atomically(file, TEMPLATE)


def add_raider(
    root: Path,
    name: str,
    *,
    agent: str | None = None,
    engine: str | None = None,
    model: str | None = None,
    runner: str | None = None,
) -> dict[str, str]:
    """Adds the entry, and returns its fields."""
    fields = _fields(root, name, agent, engine, model, runner)
    with locked_for_writing(root / FILE) as file:
        if name in read_hall_config(root).raiders:
            raise RaiderError(f"the raider '{name}' is already in {root / FILE}; edit it there")
        if not file.exists():
            write_atomically(file, _with_raider(TEMPLATE, name, fields))
        elif os.access(file, os.W_OK):
            write_atomically(file, _with_raider(file.read_bytes().decode(), name, fields))
        else:
            raise RaiderError(f"cannot write {file}: it is read-only")
    return fields


def _fields(
    root: Path, name: str, agent: str | None, engine: str | None, model: str | None, runner: str | None
) -> dict[str, str]:
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be a raider's name: use up to 64 letters, digits, '_', '-' and '.', "
            "and start with neither of the last two"
        )
    if model is not None and not (model.strip() and model.isprintable()):
        raise UsageError(f"{model!r} is not a model's id")
    catalogue = workspace_catalogue(root)
    if reason := agent_error(agent, catalogue):
        raise UsageError(f"{reason} `hall doctor` lists the agents.")
    if reason := engine_name_error(engine):
        raise ConfigError(reason)
    runner = runner and runner.lower()
    if runner and (
        reason := runner_name_error(runner, runners_of(load_config(root, Path.home()), os.environ))
    ):
        raise ConfigError(reason)
    agent = agent or same_named_agent(name, catalogue)
    given = {"agent": agent, "engine": engine and engine.lower(), "model": model, "runner": runner}
    return {key: value.strip() for key, value in given.items() if value}


def _with_raider(text: str, name: str, fields: dict[str, str]) -> str:
    """Returns the new text, after checking that it parses to the old content plus the new entry."""
    with suppress(YAMLError, ReadError):
        before = _mapping(load_yaml(text).value)
        raiders = {**_mapping(before.get("raiders")), name: fields}
        changed = add_entry(text, "raiders", name, fields)
        if load_yaml(changed).value == {**before, "raiders": raiders}:
            return changed
    raise RaiderError(f"cannot add to {FILE} as it is laid out; put '{name}' under `raiders:` by hand")


def _mapping(value: Value) -> dict[str, Value]:
    return value if isinstance(value, dict) else {}
