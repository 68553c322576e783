"""The table of the keys of `.raider-hall.yml`. Run `scripts/reference` after a change."""

from typing import NamedTuple


class Key(NamedTuple):
    type: str
    needs_trust: bool
    help: str
    default: str = ""


KEYS = {
    "raiders.NAME.agent": Key("text", False, "The agent definition to run."),
    "raiders.NAME.runner": Key("text", True, "Overrides the setting `runner`, and the definition's."),
    "raiders.NAME.engine": Key("text", False, "Like the setting `engine`, also for trust."),
    "raiders.NAME.model": Key("text", False, "Overrides the setting `model`."),
    "raiders.NAME.persona": Key("text", False, "A pack of the group `persona`."),
    "raiders.NAME.packs": Key("list", False, "Packs to enable in addition to the others."),
    "raiders.NAME.permission_mode": Key("mode", True, "Needs trust only if it is looser than your own mode."),
    "raiders.NAME.allow": Key("rules", True, "Tool calls that run without asking."),
    "raiders.NAME.approvals": Key(
        "text",
        False,
        "Without a terminal, `refuse` a call that needs approval, or `wait` for `hall approve`.",
        "refuse",
    ),
    "raiders.NAME.deliver": Key("delivery", True, "Overrides the setting `deliver`."),
    "raiders.NAME.until": Key("command", True, "Overrides the setting `until`."),
    "raiders.NAME.protect": Key("globs", False, "Adds to the setting `protect`."),
    "limits.usd_per_day": Key("number", False, "The most dollars that all trees may spend in any 24 hours."),
    "limits.missions": Key("whole number", False, "Detached trees that work at once. The rest queue."),
    "limits.agents": Key("whole number", False, "Agents of all trees that work at once. The rest queue."),
    "cron": Key("jobs", True, "Missions that start on a schedule."),
    "telegram.bots": Key("bots", True, "Telegram bots that pass messages to raiders."),
    "intake": Key("rules", True, "Labels that turn an issue into a mission."),
    "forge_poll_seconds": Key("seconds", False, "The time between checks of issues and pull requests.", "60"),
    "max_fix_rounds": Key("whole number", False, "How often a pull request goes back to its lead.", "5"),
    "launcher": Key("text", True, "Where workers run: `fork`, or `ray`, which needs trust.", "fork"),
    "ray.address": Key("HOST:PORT", True, "The Ray cluster; `auto` is this machine's.", "auto"),
    "ray.listen": Key("HOST:PORT", True, "Where the Hall listens. Default: this node, on any free port."),
    "cancel_grace": Key("seconds", False, "The time between TERM and KILL.", "2"),
    "heartbeat_timeout": Key("seconds", False, "A worker that is silent this long counts as hung.", "30"),
    "park_after": Key("seconds", False, "When a waiting agent gives up its process, or `never`.", "30"),
}


def keys_below(prefix: str) -> tuple[str, ...]:
    below = (key.removeprefix(prefix) for key in KEYS if key.startswith(prefix))
    return tuple(dict.fromkeys(key.partition(".")[0] for key in below))
