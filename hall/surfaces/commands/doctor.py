"""`hall doctor`. The problems and the verdict come last, where they are easiest to see."""

import os
import re
import shutil
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from briefing import AgentDefinition, Problem
from briefing.locations import project_folders
from hall.surfaces.commands.setup.runner_checks import RunnerState
from hall.surfaces.commands.setup.workspace_checks import EngineState, WorkspaceReport, check_workspace
from hall.surfaces.terminal.report import write, write_json
from hall.views.text import counted, one_line, short_path
from raider_worker.protocol.providers import PROVIDERS
from raider_worker.tools.sandbox.mounts import find_program

_MAX_DESCRIBED = 20  # a longer list shows names alone
_MAX_LOCATIONS = 3  # of one warning that many files share
_NO_RIPGREP = "Install ripgrep (`rg`) to make the grep tool much faster in a large repository."
_SUBJECT = re.compile(r"^agent '.*?': ")  # the file says which


def run_doctor(root: Path, skill_dirs: Sequence[Path], *, as_json: bool) -> bool:
    """Reports on the workspace. False if something would refuse a spawn."""
    report = check_workspace(root, skill_dirs, os.environ)
    if as_json:
        _write_document(report)
    else:
        width = min(max(shutil.get_terminal_size((100, 0)).columns, 40), 120)
        write("\n\n".join(_Page(root, width).sections(report)))
    return report.ok


def _write_document(report: WorkspaceReport) -> None:
    agent_keys = ("name", "description", "tools", "skills", "model", "engine", "runner")
    raider_keys = ("agent", "engine", "model", "persona", "packs", "deliver", "runner")
    write_json(
        ok=report.ok,
        engine=asdict(report.engine),
        runners=[asdict(runner) for runner in report.runners],
        agents=[_pick(one, *agent_keys) | {"file": one.file and str(one.file)} for one in report.agents],
        workflows=[_pick(one, "name", "description") | {"file": str(one.file)} for one in report.workflows],
        skills=[_pick(skill, "name", "description") | {"file": str(skill.file)} for skill in report.skills],
        raiders=[_pick(raider, *raider_keys) | {"name": name} for name, raider in report.raiders.items()],
        jobs=[_pick(job, "id", "name", "cron", "deliver") for job in report.jobs],
        bots=[_pick(bot, "name", "routing") for bot in report.bots],
        intake=[_pick(rule, "label", "name", "deliver") for rule in report.intake],
        packs=[_pick(pack, "name", "reason", "dir") for pack in report.packs],
        plugins=report.plugins,
        problems=[asdict(problem) | {"file": str(problem.file)} for problem in report.problems],
    )


def _pick(source: object, *names: str) -> dict[str, object]:
    return {name: getattr(source, name) for name in names}


class _Page:
    def __init__(self, root: Path, width: int) -> None:
        self._root = root
        self._width = width

    def sections(self, report: WorkspaceReport) -> Iterator[str]:
        raiders = [
            (name, ", ".join(filter(None, (one.agent or "no definition", one.runner, one.engine, one.model))))
            for name, one in report.raiders.items()
        ]
        lists = {
            "Agents": [(agent.name, _summary(agent)) for agent in report.agents],
            "Workflows": [(workflow.name, workflow.description) for workflow in report.workflows],
            "Skills": [(skill.name, skill.description) for skill in report.skills if not skill.is_command],
            "Commands": [(skill.name, skill.description) for skill in report.skills if skill.is_command],
            "Raiders": raiders,
            "Jobs": [(job.id, f"{job.name} at {job.cron}") for job in report.jobs],
            "Bots": [(bot.name, ", ".join(bot.raiders)) for bot in report.bots],
            "Intake": [(rule.label, f"{rule.name}, delivers by {rule.deliver}") for rule in report.intake],
            "Packs": [(pack.name, pack.reason) for pack in report.packs],
            "Plugins": [(name, "") for name in report.plugins],
        }
        errors = [problem for problem in report.problems if problem.refuses_spawn]
        warnings = [problem for problem in report.problems if problem.warns and not problem.refuses_spawn]
        notes = [problem for problem in report.problems if not (problem.warns or problem.refuses_spawn)]
        for title, rows in lists.items():
            if rows:
                yield "\n".join([f"{title} ({len(rows):,})", *self._listing(rows)])
        if report.runners:
            yield "\n".join(["Outside agents, for --runner", *self._runners(report.runners)])
        yield "Engine\n" + self._paragraph(_engine(report.engine), 2)
        if not find_program("rg", project_folders(self._root)):
            yield "Search\n" + self._paragraph(_NO_RIPGREP, 2)
        if notes:
            yield "\n".join([f"Notes ({len(notes):,})", *self._notes(notes)])
        for title, problems, most in (("Warnings", warnings, _MAX_LOCATIONS), ("Errors", errors, None)):
            if problems:
                yield "\n".join([f"{title} ({len(problems):,})", *self._problems(problems, most)])
        yield _verdict(len(errors), len(warnings), len(notes))

    def _listing(self, rows: list[tuple[str, str]]) -> Iterator[str]:
        names = [one_line(name) for name, _ in rows]
        if len(rows) > _MAX_DESCRIBED:
            yield self._paragraph(", ".join(names), 2)
            return
        column = min(max(map(len, names)), self._width // 2)
        for name, (_, about) in zip(names, rows, strict=True):
            start = f"  {name:{column}}  "
            yield (start + one_line(about, self._width - len(start))).rstrip()

    def _runners(self, runners: list[RunnerState]) -> Iterator[str]:
        """The line that installs one is never wrapped, so that it can be copied."""
        column = max(len(runner.name) for runner in runners)
        for runner in runners:
            usable = "ready" if runner.auth == "key" else "installed"  # a login is not checked
            state = usable if runner.ready else "not ready" if runner.installed else "not installed"
            detail = f"`{runner.install}`" if runner.install and not runner.installed else runner.detail
            yield f"  {runner.name:{column}}  {state}: {one_line(detail)}"
        if any(runner.install and not runner.installed for runner in runners):
            yield "  Install with Node 22 or newer. For claude and codex, that adds an adapter."

    def _notes(self, notes: list[Problem]) -> Iterator[str]:
        for message, locations in self._grouped(notes, _MAX_LOCATIONS):
            yield self._paragraph(f"{', '.join(locations)}: {message}", 2, hanging=4)

    def _problems(self, problems: list[Problem], most: int | None) -> Iterator[str]:
        previous: list[str] = []
        for message, locations in self._grouped(problems, most):
            if locations != previous:
                yield from (f"  {location}" for location in locations)
            previous = locations
            yield self._paragraph(message, 6, hanging=2)

    def _grouped(self, problems: list[Problem], most: int | None) -> Iterator[tuple[str, list[str]]]:
        """Yields each message once, with the locations that it applies to."""
        locations = defaultdict[str, list[str]](list)
        for problem in problems:
            file = "this workspace" if problem.file == self._root else short_path(problem.file, self._root)
            location = one_line(f"{file}:{problem.line}" if problem.line else file)
            locations[_SUBJECT.sub("", problem.message)].append(location)
        for message, found in locations.items():
            shown = found[:most]
            if rest := len(found) - len(shown):
                shown[-1] += f" and {rest:,} more (--json lists all)"
            yield message, shown

    def _paragraph(self, text: str, indent: int, *, hanging: int = 0) -> str:
        return textwrap.fill(
            one_line(text),
            self._width,
            initial_indent=" " * indent,
            subsequent_indent=" " * (indent + hanging),
            break_long_words=False,
            break_on_hyphens=False,
        )


def _summary(agent: AgentDefinition) -> str:
    skills = f"[skills: {', '.join(agent.skills)}] " if agent.skills else ""
    model = f"[default model: {agent.default_model}] " if agent.default_model else ""
    runner = f"[runner: {agent.runner}] " if agent.runner else ""
    return ("" if agent.file else "[built in] ") + runner + model + skills + agent.description


def _engine(engine: EngineState) -> str:
    model = f"model {engine.model}" if engine.model else "no default model (name one with -m)"
    if engine.key_source:
        key = f"Its key is in the config ({engine.key_source})"
    elif PROVIDERS[engine.name].cloud and not engine.key_set:
        key = "It needs no key: a run looks for the cloud's credentials at its first model call"
    elif engine.key_variable:
        key = f"{engine.key_variable} is {'set' if engine.key_set else 'not set'}"
    else:
        key = "It needs no key"
    return f"{engine.name}, {model}. {key}. {engine.error or ''}"


def _verdict(errors: int, warnings: int, notes: int) -> str:
    if errors:
        return f"{counted(errors, 'error')} would refuse a spawn; {counted(warnings, 'warning')}."
    if warnings:
        return f"No errors; {counted(warnings, 'warning')}."
    return f"No errors or warnings; {counted(notes, 'note')}." if notes else "No problems found."
