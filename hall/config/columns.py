"""Defines what a row of the table of settings (`hall.config.table`) holds."""

from typing import Any, Literal, NamedTuple

# `hall.config.parsers.values` has the reader of each.
Type = Literal[
    "text", "number", "whole number", "limit", "switch", "list", "path", "paths", "command", "commands",
    "engine", "key", "headers", "mode", "rules", "sources", "detection", "plugins", "servers", "hooks",
    "selectors", "aliases", "variables", "secret urls", "delivery", "forges", "globs", "runners",
]  # fmt: skip


class Trust(NamedTuple):
    """Says when a value from a project's file is left out until the user runs `hall trust`.

    The texts are part of the digests in trust records: rewording one withdraws every user's trust in it.
    """

    when: Literal[
        "never", "home only", "set", "turned on", "looser", "not a plain folder", "outside", "another engine",
        "added to yours", "an outside runner",
    ]  # fmt: skip
    effect: str = ""  # shown to the user, once for each item; `{}` is the item
    effect_off: str = ""  # if given, unsetting the user's own value needs trust too


SAFE = Trust("never")  # it cannot run code, widen permissions or redirect a key
HOME_ONLY = Trust("home only")  # a project cannot set it at all


class Setting(NamedTuple):
    type: Type
    trust: Trust
    help: str
    default: Any = None  # None: unset, or as the help describes
    adds_up: bool = False  # values of all layers are combined; otherwise the highest wins
    kept: Literal["never", "when set", "when off", "always"] = "never"  # when `--continue` keeps it
    # An engine's section may override an `engine` setting. An `endpoint` setting reaches no other engine.
    scope: Literal["run", "engine", "endpoint"] = "run"
    range: tuple[float, float] = (0, 0)  # of a number
    field: str = ""  # the field of `Settings` that carries the value to agents unchanged


class Flag(NamedTuple):
    names: str  # separated by spaces
    metavar: str | None  # None for a switch
    help: str
    sets: str = ""  # the key of the setting that it overrides
