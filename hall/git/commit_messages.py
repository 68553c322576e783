"""The messages of the Hall's commits. Their subjects say what changed, from git's facts and the task's title.

Quote commas in exported rows                         what a delivering lead left, in its own words
Add CSV export (add export.py; update report.py)      what an agent left uncommitted
Update report.py                                      the same, on top of commits of its own
Merge main: Add JSON export (and 2 more commits)      the target into a worktree
Merge: Add CSV export                                 a branch into the target
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from os.path import basename, commonpath, dirname

from hall.git.command import Git, list_paths, to_utf8
from hall.git.worktree import ManagedWorktree, read_text
from hall.protocol.answers import SUBJECT

WIDTH = 72
_LISTED = 50
_VERBS = {"A": "add", "M": "update", "T": "update", "R": "rename", "D": "remove"}
# A title such as "Implement task 2" says who works, not what changes.
_FILLER = re.compile(
    r"(?:\b(?:agent|board|build|claim|complete|do|fix|implement(?:er|ation)?|it|next|of|on|step|task|the|work"
    r"|follow.up|worker|your|a|and)\b|[\W\d_])*+",
    re.IGNORECASE,
)
_LEFT = re.compile(r"\n+What the agent .* left uncommitted\.$", re.MULTILINE)
_BOOKKEEPING = re.compile(
    rf"{_LEFT.pattern}|\n+From the branch \S+ into \S+$| into worktree-\S+$", re.MULTILINE
)
_UNFINISHED = re.compile(
    r"^(?:\w+(?:\(.*\))?: )?\W*(?:wip(?![\w-])|work.in.progress|(?:te?mp|checkpoint|save|progress)"
    r"(?: (?:commit|work|progress|\d+))?\W*$|(?:te?mp|checkpoint):)|[(\[]wip[)\]]|\W wip$|^$",
    re.IGNORECASE,
)


def commit_message(worktree: ManagedWorktree, message: str) -> str:
    """Describes what is staged. `message` is the job's title line and body."""
    git, body = worktree.git, message.partition("\n")[2]
    if theirs := read_text(worktree.git_dir / "MERGE_HEAD").partition("\n")[0]:
        if not (worktree.record.conflicts and theirs in worktree.record.sides):  # the agent's own merge
            return merge_message(git, "HEAD", theirs, "Merge", body=body)
        begun = read_text(worktree.git_dir / "MERGE_MSG").partition("\n")[0] or "Merge"
        return _message(begun, f"This resolves conflicts in {list_paths(worktree.record.conflicts)}.", body)
    others = (f"--exclude={worktree.branch}", "--branches", f"--exclude=*/{worktree.branch}", "--remotes")
    is_first = not git("rev-list", "-1", "HEAD", "--not", *others, "--")
    return change_message(git, "HEAD", git("write-tree"), message, is_first=is_first)


def change_message(git: Git, old: str, new: str, message: str, *, is_first: bool) -> str:
    """Describes the difference between two trees."""
    title, body, summaries = _title(message), message.partition("\n")[2], [*_summaries(git, old, new)]
    if message.startswith(SUBJECT):
        said, title = _one_line(message.partition("\n")[0].removeprefix(SUBJECT)), ""
        earlier = _recent_subjects(git, old)
        if (subject := _first_that_fits([said])) not in earlier and not is_unfinished(said):
            return _message(subject, said * (said != subject), body)
    # The title describes the whole task, so it is not used once the task has commits.
    titled = [*(f"{title} ({summary})" for summary in summaries), title] if title and is_first else []
    if any(summary.lower() == title.lower() for summary in summaries):
        titled = []
    subject = _first_that_fits([*titled, *(summary[0].upper() + summary[1:] for summary in summaries)])
    if not is_first and subject in _recent_subjects(git, old):
        subject = _first_that_fits([f"{subject} ({_line_counts(git, old, new)})", subject])
    task = f"Task: {title}" if title and title not in subject else ""
    return _message(subject, task, body)


def merge_message(git: Git, ours: str, theirs: str, prefix: str, message: str = "", body: str = "") -> str:
    """The subject is the title in `message`, or else that of the first merged commit."""
    options = ("--no-merges", "--no-show-signature", "--topo-order", "--reverse", "--format=%s")
    subjects = git.entries("log", *options, f"{ours}..{theirs}", "--")
    if not subjects:
        return _message(f"{prefix}: no new commits", body)
    more = len(subjects) - 1
    first, rest = f"{prefix}: {subjects[0]}", f" (and {more} more commit{'s' * (more > 1)})" * bool(more)
    titled = [f"{prefix}: {title}"] if more and " " in (title := _title(message)) else []
    listing = [f"* {subject}" for subject in subjects[:_LISTED]] + ["* ..."] * (len(subjects) > _LISTED)
    subject = _first_that_fits([*titled, first + rest, re.sub(r" \([^()]*\)$", "", first) + rest, first])
    return _message(subject, body, "\n".join(listing))


def is_generated(message: str) -> bool:
    """Whether the Hall wrote it for changes that an agent left uncommitted."""
    return bool(_LEFT.search(message))


def is_unfinished(message: str) -> bool:
    return bool(_UNFINISHED.search(message.partition("\n")[0].strip()))


def without_bookkeeping(message: str) -> str:
    """Removes the names of agents and their branches that the Hall or `git merge` has added."""
    return _BOOKKEEPING.sub("", message).strip()


def joined_message(messages: list[str], attribution: str) -> str:
    """For commits that become one. The first gives the subject, and its trailers stay at the end."""
    subject, _, body = messages[0].partition("\n")
    others = (f"* {other.replace(attribution, '').strip()}" for other in messages[1:])
    return _message(subject, *others, body) if messages[1:] else messages[0]


def _recent_subjects(git: Git, commit: str) -> list[str]:
    return git.entries("log", "--no-show-signature", f"-{_LISTED}", "--format=%s", commit, "--")


def _line_counts(git: Git, old: str, new: str) -> str:
    rows = [row.split("\t") for row in git.entries("diff-tree", "-r", "--numstat", old, new, "--")]
    added, removed = (sum(int(row[column]) for row in rows if row[column].isdigit()) for column in (0, 1))
    return f"+{added} -{removed} lines"


def _title(message: str) -> str:
    """Returns the first sentence, unless it is only filler."""
    title = re.split(r"(?<=\w\w)\.(?: +(?=[A-Z])|$)", _one_line(message.partition("\n")[0]))[0]
    title = title.removeprefix(SUBJECT)
    return "" if _FILLER.fullmatch(title) else title


def _summaries(git: Git, old: str, new: str) -> Iterator[str]:
    """Yields summaries of the changes, from the most detailed to the shortest."""
    fields = iter(git.entries("diff-tree", "-r", "--name-status", "-M100%", old, new, "--"))
    paths: dict[str, list[str]] = defaultdict(list)
    renamed = {}
    for kind in fields:
        path = next(fields)
        if kind[0] == "R":
            renamed[path] = next(fields)
        paths[_VERBS.get(kind[0], "update")].append(path)
    groups = [(verb, paths[verb]) for verb in dict.fromkeys(_VERBS.values()) if verb in paths]

    def listed(verb: str, files: list[str], short: bool) -> str:
        names = [[path, renamed[path]] if path in renamed else [path] for path in files]
        if short:  # a file that only changes its folder keeps its paths
            names = [
                [*map(basename, each)] if len({*map(basename, each)}) == len(each) else each for each in names
            ]
        return f"{verb} {', '.join(' to '.join(each) for each in names)}"

    def counted(verb: str, files: list[str]) -> str:
        if len(files) == 1:
            return listed(verb, files, True)
        if shared := commonpath([dirname(path) for path in files]):
            return f"{verb} {len(files)} files in {shared}"
        return f"{listed(verb, files[:1], True)} and {len(files) - 1} more"

    for short in (False, True):
        yield "; ".join(listed(verb, files, short) for verb, files in groups) or "change no file"
    if groups:
        yield "; ".join(counted(verb, files) for verb, files in groups)
        every = [path for _, files in groups for path in files]
        yield counted(groups[0][0] if len(groups) == 1 else "change", every)


def _first_that_fits(subjects: list[str]) -> str:
    lines = [_one_line(subject) for subject in subjects]
    return next((line for line in lines if len(line) <= WIDTH), lines[-1][: WIDTH - 3].rstrip() + "...")


def _one_line(text: str) -> str:
    return " ".join("".join(letter if letter.isprintable() else " " for letter in to_utf8(text)).split())


def _message(*paragraphs: str) -> str:
    return to_utf8("\n\n".join(filter(None, map(str.strip, paragraphs)))).replace("\0", " ")
