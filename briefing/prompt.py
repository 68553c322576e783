"""The briefing: an agent's declared skills in front of its task."""

import html
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from briefing.frontmatter import split
from briefing.problems import ReadError
from briefing.skills import read_body


class Resolver(Protocol):
    """Finds skills by name. An optional `why_unresolved(name)` method explains a miss."""

    def resolve(self, name: str, /) -> Any:
        """An object or mapping with `name`, `dir` and `file`, or None."""


@dataclass(frozen=True, slots=True)
class Block:
    """A resolved skill under its declared name. Like a resolver's result, it reads as a mapping too."""

    name: str
    dir: str
    file: str
    body: str = field(repr=False)

    def __getitem__(self, key: str) -> str:
        return {"name": self.name, "dir": self.dir, "file": self.file}[key]

    def __str__(self) -> str:
        return f'<skill name="{_attribute(self.name)}" dir="{_attribute(self.dir)}">\n{self.body}\n</skill>'


class Briefing:
    """Resolves and reads the skills once, when it is made. Start nothing while `has_missing` is true."""

    task_heading = "\n\n---\n\n# Original task\n\n"
    header = (
        "# Briefing — pre-loaded skills\n\n"
        "Your definition declares the skills below, and each is already loaded in full in a `skill` "
        "element of its own. Follow them as you work; you do not need the skill tool for any of them. "
        "Files that a skill mentions are not included here: they are under that element's `dir`, so read "
        "them from there when you need them.\n\n"
    )

    def __init__(
        self, *, agent: str, skills: Iterable[str] = (), resolver: Resolver, budget_bytes: int = 65_536
    ) -> None:
        self.agent = agent
        self.skills = list(dict.fromkeys(skills))
        self.resolver = resolver
        self.budget_bytes = budget_bytes
        self.blocks: list[Block] = []
        self._reasons: dict[str, str | None] = {}
        for name in self.skills:
            self._add(name)
        self.missing = list(self._reasons)
        self.text = "\n\n".join(map(str, self.blocks))
        self.size = len(self.text.encode(errors="replace"))

    def _add(self, name: str) -> None:
        if not (found := self.resolver.resolve(name)):
            why = getattr(self.resolver, "why_unresolved", None)
            self._reasons[name] = why(name) if why else None
            return
        folder, file = (
            (found["dir"], found["file"]) if isinstance(found, Mapping) else (found.dir, found.file)
        )
        try:
            self.blocks.append(Block(name, os.path.abspath(folder), os.fspath(file), read_body(Path(file))))
        except ReadError as error:
            self._reasons[name] = str(error.problem(Path(file)))

    @property
    def has_missing(self) -> bool:
        return bool(self.missing)

    def missing_reason(self, name: str) -> str | None:
        return self._reasons.get(name)

    @property
    def missing_note(self) -> str:
        names = ", ".join(f"{name} ({why})" if why else name for name, why in self._reasons.items())
        return f"briefing: agent '{self.agent}' references unknown skill(s): {names}"

    @property
    def oversized(self) -> bool:
        return self.size > self.budget_bytes

    @property
    def size_note(self) -> str:
        return (
            f"briefing: agent '{self.agent}' is briefed with {self.size // 1024} kB of skill text "
            f"(over {self.budget_bytes // 1024} kB) — consider declaring fewer or smaller skills."
        )

    def prompt(self, task: str) -> str:
        """The agent's first message: `task` alone if no skill is declared."""
        if not self.skills:
            return task
        return f"{self.header}{self.text}{self.task_heading}{task}"

    @staticmethod
    def split_frontmatter(text: str) -> str:
        """The text after its frontmatter, or all of it if it has none."""
        return split(text)[1]

    @staticmethod
    def strip(text: str) -> str:
        return text.strip()


def _attribute(text: str) -> str:
    return html.escape(text, quote=False).replace('"', "&quot;").replace("\n", "&#10;")
