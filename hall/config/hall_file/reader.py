"""Reads `.raider-hall.yml`: named raiders, limits, cron jobs, bots, intake rules and timeouts."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from briefing import Problem, ReadError, nearest
from briefing.files import read_text
from briefing.values import as_list, as_text
from briefing.yamltext import MAX_BYTES, NestedValueError, Value, load_yaml
from hall.config.errors import ConfigFileError
from hall.config.hall_file.bot_tokens import find_tokens
from hall.config.hall_file.cluster import ClusterConfig, read_cluster
from hall.config.hall_file.entries import Bot, IntakeRule, Job, ServiceEntry, claim_of
from hall.config.hall_file.entries_parser import (
    OnInvalid,
    read_bots,
    read_delivery,
    read_intake,
    read_jobs,
    read_setting,
)
from hall.config.hall_file.keys import keys_below
from hall.config.limit_names import HALL_LIMITS, why_refused_in_hall_file
from hall.config.trust_record import read_record, record_file
from hall.protocol.accounting import HallLimits
from raider_worker.protocol.policy import read_mode
from raider_worker.protocol.settings import Raider

FILE = ".raider-hall.yml"
UNTRUSTED_NOTE = "it is left out until you run `hall trust`"

SomeEntry = TypeVar("SomeEntry", bound=ServiceEntry)

_MIN_SECONDS = {"cancel_grace": 0, "heartbeat_timeout": 2, "forge_poll_seconds": 0.1}
_SECRET = re.compile(r"(?<=[0-9]{3}:)[\w-]{8,}")  # a misplaced token, which an error would quote
_TOP_KEYS = keys_below("")
_TELEGRAM_KEYS = keys_below("telegram.")
_RAIDER_KEYS = keys_below("raiders.NAME.")


class BadLimitError(ConfigFileError):
    """Also refuses a run whose Hall has a last good file, which may lack the limit."""


class HallConfig(Struct, frozen=True):
    raiders: dict[str, Raider] = {}
    jobs: tuple[Job, ...] = ()
    bots: tuple[Bot, ...] = ()
    intake: tuple[IntakeRule, ...] = ()
    forge_poll_seconds: float = 60.0
    max_fix_rounds: int = 5
    cancel_grace: float = 2.0
    heartbeat_timeout: float = 30.0
    park_after: float | None = 30.0
    cluster: ClusterConfig | None = None
    limits: HallLimits = HallLimits()
    warnings: tuple[Problem, ...] = ()
    lines: dict[tuple[str, str], int] = {}  # by raider and key
    entry_lines: dict[str, int] = {}  # by `str` of an entry

    @property
    def entries(self) -> tuple[ServiceEntry, ...]:
        return (*self.jobs, *self.bots, *self.intake)

    @property
    def bad_entries(self) -> list[str]:
        return [str(problem) for problem in self.warnings if problem.refuses_spawn]


def read_hall_config(root: Path) -> HallConfig:
    file = root / FILE
    if not os.path.lexists(file):
        return HallConfig()
    try:
        return _Parser(file, read_text(file, MAX_BYTES)).config()
    except ReadError as error:
        raise ConfigFileError(_redacted_problem(file, error.line, error.cause)) from None


def _redacted_problem(file: Path, line: int | None, cause: str) -> Problem:
    return Problem(file, line, _SECRET.sub("…", cause), refuses_spawn=True)


class _Parser:
    def __init__(self, file: Path, text: str) -> None:
        self._file = file
        self._document = load_yaml(text)
        self._tokens = set(find_tokens(text))
        self._warnings: list[Problem] = []
        self._entry_lines: dict[str, int] = {}

    def config(self) -> HallConfig:
        document = self._document
        limits = self._limits()
        self._check_keys(_TOP_KEYS)
        self._check_keys(keys_below("ray."), "ray")
        raiders = {name: self._raider(name) for name in document.mapping("raiders")}
        readers: dict[str, Callable[[Value], object]] = {"max_fix_rounds": _rounds, "park_after": _park_after}
        readers |= {key: partial(_seconds, minimum) for key, minimum in _MIN_SECONDS.items()}
        numbers: dict[str, Any] = {
            key: document.convert(read, key)
            for key, read in readers.items()
            if document.mapping().get(key) is not None
        }
        lines = {(name, key): document.line("raiders", name, key) for name in raiders for key in _RAIDER_KEYS}
        jobs = self._entries(read_jobs, "cron")
        bots = self._entries(partial(read_bots, findable=self._tokens), "telegram", "bots")
        if isinstance(document.mapping().get("telegram"), dict):
            self._check_keys(_TELEGRAM_KEYS, "telegram")
        return HallConfig(
            raiders,
            jobs,
            bots,
            self._entries(read_intake, "intake"),
            **numbers,
            cluster=read_cluster(document),
            limits=limits,
            warnings=tuple(self._warnings),
            lines=lines,
            entry_lines=self._entry_lines,
        )

    def _limits(self) -> HallLimits:
        if "limits" not in self._document.mapping():
            return HallLimits()
        try:
            given = self._document.mapping("limits")
            self._check_keys(HALL_LIMITS, "limits")
            values = {key: self._document.convert(partial(_limit, key), "limits", key) for key in given}
        except ReadError as error:
            raise BadLimitError(_redacted_problem(self._file, error.line, error.cause)) from None
        return msgspec.convert(values, HallLimits)

    def _entries(
        self, read: Callable[[Value, OnInvalid], Mapping[Any, SomeEntry]], *path: str
    ) -> tuple[SomeEntry, ...]:
        """Returns the valid entries. An invalid one only warns, so it blocks neither runs nor the others."""

        def note(line: int | None, cause: str) -> None:
            self._warnings.append(_redacted_problem(self._file, line, f"left out: {cause}"))

        def on_invalid(invalid: NestedValueError) -> None:
            note(self._document.line(*path, *invalid.path), str(invalid))

        try:
            entries = self._document.convert(lambda value: read(value, on_invalid), *path)
        except ReadError as error:
            note(error.line, error.cause)
            return ()
        self._entry_lines |= {str(entry): self._document.line(*path, at) for at, entry in entries.items()}
        return tuple(entries.values())

    def _raider(self, name: str) -> Raider:
        from hall.config.parsers.permission_keys import as_rules  # lazy: saves a tenth of the Hall's start-up

        path = ("raiders", name)
        self._check_keys(_RAIDER_KEYS, *path)
        convert = self._document.convert
        return Raider(
            agent=convert(as_text, *path, "agent") or None,
            runner=convert(as_text, *path, "runner") or None,
            engine=convert(as_text, *path, "engine") or None,
            model=convert(as_text, *path, "model") or None,
            persona=convert(as_text, *path, "persona") or None,
            packs=convert(as_list, *path, "packs"),
            permission_mode=convert(
                lambda value: read_mode(as_text(value)) if value else None, *path, "permission_mode"
            ),
            allow=convert(as_rules, *path, "allow"),
            waits_for_approval=convert(_waits_for_approval, *path, "approvals"),
            deliver=convert(read_delivery, *path, "deliver"),
            until=convert(lambda value: read_setting("until", value), *path, "until"),
            protect=convert(lambda value: read_setting("protect", value), *path, "protect") or (),
        )

    def _check_keys(self, keys: tuple[str, ...], *path: str) -> None:
        for key, value in self._document.mapping(*path).items():
            if key in keys:
                continue
            line = self._document.line(*path, key)
            cause = why_refused_in_hall_file(key[:80], value, is_below_limits=keys is HALL_LIMITS)
            if cause and path not in (("ray",), ("telegram",)):
                raise BadLimitError(_redacted_problem(self._file, line, cause))
            self._warnings.append(Problem(self._file, line, _why_ignored(_SECRET.sub("…", key), keys)))


def _why_ignored(key: str, keys: tuple[str, ...]) -> str:
    if keys is _TELEGRAM_KEYS:
        hint = "; a bot belongs below `bots:`, under a name of its own"
    elif key == "forges":
        hint = "; it belongs in .raider/config.yml"
    elif key in _RAIDER_KEYS:
        hint = "; indent it below a raider's name"
    elif key in _TOP_KEYS:
        hint = "; it belongs at the top level, not indented"
    else:
        hint = f"; did you mean '{guess}'?" if (guess := nearest(key, keys)) else ""
    return f"the key '{key}' is ignored{hint}"


def _waits_for_approval(value: Value) -> bool:
    if (word := as_text(value).lower()) not in ("", "wait", "refuse"):
        raise ValueError(f"expected wait or refuse, found {word[:80]!r}")
    return word == "wait"


def _limit(key: str, value: Value) -> float | None:
    if not (text := as_text(value)):
        raise ValueError("it has no value; give a number, or `none` for no limit")
    if text.lower() == "none":
        return None
    is_money = key == "usd_per_day"
    with suppress(ValueError):
        if (
            (0 if is_money else 1)
            <= (number := float(text.removeprefix("$")) if is_money else int(text))
            <= 1e12
        ):
            return number
    raise ValueError(
        f"expected {'dollars from 0' if is_money else 'a whole number from 1'}, found {text[:80]!r}"
    )


def _rounds(value: Value) -> int:
    if not re.fullmatch(r"[0-9]{1,3}", text := as_text(value)):
        raise ValueError(f"expected a whole number from 0 to 999, found {text[:80]!r}")
    return int(text)


def _seconds(minimum: float, value: Value) -> float:
    text = as_text(value)
    with suppress(ValueError):
        if minimum <= (seconds := float(text.removesuffix("s"))) <= 86_400:
            return seconds
    raise ValueError(f"expected seconds from {minimum} to 86,400, found {text!r}")


def _park_after(value: Value) -> float | None:
    if as_text(value) == "never":
        return None
    try:
        return _seconds(0, value)
    except ValueError as error:
        raise ValueError(f"{error}; `never` turns it off") from None


def filter_trusted(entries: Iterable[SomeEntry], root: Path) -> list[SomeEntry]:
    digests = set(read_record(record_file(root, Path.home())).trusted)
    return [entry for entry in entries if claim_of(entry, root / FILE).digest in digests]
