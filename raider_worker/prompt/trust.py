"""Computes claims: the parts of a project's files that need the user's trust.

A claim is trusted by its digest, which covers the scripts that it runs. Changing a claim revokes trust in
that claim only, and other edits to its file revoke nothing. A file above the workspace has the digest that it
has in its own folder, after one `../` for each step up, so that trust given there counts here.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import file_digest, sha256
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from briefing import AgentDefinition, Catalogue, ReadError, Skill
from briefing.locations import claude_home
from briefing.render import commands_in, fill_rules, has_commands
from briefing.roots import own_project_folders
from raider_worker.protocol.errors import RunError
from raider_worker.protocol.hooks import Hook
from raider_worker.system.bundled_files import SHARE

_SCRIPTS = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts", ".pl", ".rb")
_MAX_FILES = 2000
_MAX_SCRIPT_BYTES = 64 * 2**20
_PROJECT_DIR = re.compile(r"""["']?\$\{?CLAUDE_PROJECT_DIR\}?["']?/""")


class Claim(Struct, frozen=True):
    file: str  # relative to the workspace
    what: str
    shown: tuple[str, ...]
    digest: str
    scripts: tuple[str, ...] = ()  # those it runs, relative to the workspace
    matchers: tuple[str, ...] = ()  # of hooks: what each line of `shown` is limited to, if anything

    def __str__(self) -> str:
        return f"{self.what} in {self.file}"


def claim(
    root: Path, file: Path, what: str, shown: Iterable[str], value: object, scripts: Iterable[Path] = ()
) -> Claim:
    """`value` must not depend on where the workspace is."""
    name, files = os.path.relpath(file, root), set(scripts)
    up = "../" * Path(name).parts.count("..")
    contents = {os.path.relpath(script, root / up): _contents(script) for script in files}
    covered = name.removeprefix(up), what, value, sorted(contents.items())
    digest = up + sha256(ascii(covered).encode()).hexdigest()
    runs = tuple(sorted({os.path.relpath(script, root) for script in files}))
    return Claim(name, what, (*shown, *(f"with the script {script}" for script in runs)), digest, runs)


def runner_claim(root: Path, file: Path, owner: str, runner: str, shown: Iterable[str] = ()) -> Claim:
    """`owner` is the agent or raider that names the runner, if any. A worker checks this claim too."""
    return claim(root, file, f"runner of {owner}" if owner else "runner", shown, runner.lower())


def untrusted_runner(found: Claim, runner: str) -> RunError:
    """Another runner cannot stand in, because it would be paid for in another way."""
    return RunError("refused", f"{found} is {runner}, which is not trusted; run `hall trust`")


def hook_contents(hooks: Sequence[Hook], root: Path) -> tuple[bytes, list[Path]]:
    """The value and the scripts for a claim on hooks of one file."""
    own = [replace(hook, source=re.sub(r"^(\.\./)+", "", hook.source), project_dir="") for hook in hooks]
    folder = Path(os.path.normpath(root / hooks[0].project_dir))
    return msgspec.json.encode(own), [*scripts_named(" ".join(map(str, hooks)), folder)]


def with_matchers(found: Claim, hooks: Iterable[Hook]) -> Claim:
    limits = (" and ".join(filter(None, [hook.matcher, hook.condition])) for hook in hooks)
    return replace(found, matchers=tuple(limits))


def is_project_file(file: Path, root: Path) -> bool:
    """Includes the repository above the workspace, but not the user's files or ours, which it may hold."""
    home = Path(os.path.realpath(Path.home()))
    users = (base / folder for base in (home, Path.home()) for folder in (".raider", ".claude"))
    others, top = (SHARE, claude_home(Path.home()), *users), own_project_folders(root, Path.home())[-1]
    return file.is_relative_to(top) and not any(map(file.is_relative_to, others))


def needs_trust(entry: AgentDefinition | Skill, root: Path) -> bool:
    """Whether the project brings the agent or skill, in a file or by enabling its plugin."""
    if entry.plugin and entry.plugin.from_project:
        return True
    return entry.file is not None and is_project_file(entry.file, root)


def readable_folders(catalogue: Catalogue) -> list[Path]:
    """Those of plugins, skills and links' targets, since dotfile managers link files one by one."""
    root, skills = catalogue.project, catalogue.skills.values()
    linked = [skill.file.resolve() for skill in skills if skill.file.is_symlink()]
    # Otherwise a project could expose any folder with Markdown by linking it as its `commands`.
    own = [s for s in skills if s.file.name.lower() == "skill.md" or not is_project_file(s.file, root)]
    return [
        *(folder for plugin in catalogue.plugins for folder in (plugin.root, plugin.data)),
        *(skill.dir for skill in own),
        *(file.parent for file in linked if file.name == "SKILL.md"),
    ]


def skill_claim(skill: Skill, root: Path) -> Claim | None:
    if not needs_trust(skill, root):
        return None
    try:
        body = skill.body()
    except ReadError:
        body = ""
    if not (skill.allowed_tools or has_commands(body)):
        return None
    shown = [
        *(f"allows {rule}" for rule in skill.allowed_tools),
        *(f"runs {line}" for line in commands_in(body)),
    ]
    own = scripts_in(skill.dir) if skill.file.name.lower() == "skill.md" else ()
    # A skill may name scripts beside it: above the workspace, or in its plugin.
    folders = own_project_folders(root, Path.home())
    beside = skill.plugin_root or next(filter(skill.file.is_relative_to, folders), root)
    text = " ".join(fill_rules(shown, skill, root) if skill.plugin else shown)
    scripts = [*own, *scripts_named(text, root), *scripts_named(text, root, within=beside)]
    scripts += () if skill.plugin else scripts_named(text, beside)
    return claim(root, skill.file, f"the skill {skill.name}", shown, (shown, body), scripts)


def is_trusted(skill: Skill, root: Path, trusted: frozenset[str]) -> bool:
    return (found := skill_claim(skill, root)) is None or found.digest in trusted


def scripts_named(command: str, root: Path, *, within: Path | None = None) -> Iterator[Path]:
    """The workspace's scripts that a command line mentions. Data files change, so they do not count."""
    for word in dict.fromkeys(re.split(r"""[\s"'`;|&()<>=:]+""", _PROJECT_DIR.sub("", command))):
        if (file := Path(os.path.normpath(root / word))).is_relative_to(within or root) and _is_script(file):
            yield file


def scripts_in(folder: Path) -> Iterator[Path]:
    files = (Path(above, name) for above, _, names in os.walk(folder) for name in names)
    return filter(_is_script, islice(files, _MAX_FILES))


def _is_script(file: Path) -> bool:
    return os.path.isfile(file) and (
        file.suffix in _SCRIPTS or (not file.suffix and os.access(file, os.X_OK))
    )


def _contents(script: Path) -> str:
    with suppress(OSError), script.open("rb") as stream:
        if (size := os.fstat(stream.fileno()).st_size) > _MAX_SCRIPT_BYTES:
            return str(size)
        return file_digest(stream, "sha256").hexdigest()
    return ""
