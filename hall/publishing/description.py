"""A pull request's title and body, made from the lead's answer, the commits and the run's records.

A later push replaces the status, and the answer if the new one has a title. What a person has edited stays.
"""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256

from briefing.files import encoding_of
from hall.git.command import Git, to_utf8
from hall.protocol.publishing import PublishJob
from hall.publishing.posting import CLOSING, fenced
from raider_worker.protocol.cost import Cost
from raider_worker.protocol.markup import element

_MAX_BODY = 65_000  # GitHub's limit is 65,536 characters
_MAX_TEMPLATE = 16_000
_MAX_OUTPUT = 4_000
_MAX_TITLE = 120
_MAX_ITEMS = 30
_GUIDE = (
    "Your final answer becomes the description of a pull request. Start it with a line `Title: ...` of at "
    "most 72 characters. Until the pull request is open, describe the whole change each time, not only "
    "your last fix. Once it is open, do so only if its description no longer holds, as when you have "
    "repaired a failing check. The Hall adds `Closes #N` for the task's issue."
)
_STATUS = re.compile(r"(?s)<!-- run status: (\w+) (\w+) -->(.*?)<!-- end of run status -->")
_ANSWER = re.compile(r"(?s)(.*?)<!-- end of description: (\w+) -->")
_REPLIES = re.compile(r"(?ims)^[ \t>#*_-]*Comment 1\b.*")  # to reviewers, which are posted separately
_COMMENTS = re.compile(r"(?s)<!--.*?-->")
_TITLE = re.compile(r"(?im)^[#*_ ]*title[*_]*:[*_ ]*(.+)\n?")
_HEADING = re.compile(r"(?m)^(?:#{1,6} +(.+?)[ #]*|\*\*(.+)\*\*:? *)$")
_ABOUT = re.compile(r"(?i)descri|summary|what|change|overview|purpose|motivation")
_TICK = re.compile(r"(?m)^([ \t>]*(?:(?:[-*+]|\d+[.)]) +)+)\[[xX]\]")


def read_template(git: Git, commit: str, paths: Sequence[str]) -> str:
    """From a commit of the base, which no agent has changed."""
    folders = {path.rpartition("/")[0] for path in paths} - {""}
    tops = [top for top in git.entries("ls-tree", "--name-only", commit) if top.lower() in map(_top, folders)]
    listed = git.entries("ls-tree", commit) + (
        git.entries("ls-tree", "-r", commit, "--", *tops) if tops else []
    )
    files = {
        entry.partition("\t")[2].lower(): entry.split()[2] for entry in listed if entry.startswith("100")
    }
    if not (blob := next((files[path] for path in map(str.lower, paths) if path in files), None)):
        return ""
    data = git("cat-file", "blob", blob).encode(errors="surrogateescape")
    text = data.decode(encoding_of(data), "ignore").removeprefix("\ufeff").replace("\r\n", "\n")
    text = re.sub(r"(?s)\A---\n.*?\n---\n|\0", "", text)  # Gitea's front matter
    return text.strip() if len(text) <= _MAX_TEMPLATE else _COMMENTS.sub("", text)[:_MAX_TEMPLATE]


def description_guide(template: str) -> str:
    """For the lead's system prompt, so that the description costs no model call of its own."""
    if not template:
        return _GUIDE
    advice = "Fill in the repository's template for it, with the same headings. Leave its boxes unticked."
    return f"{_GUIDE} {advice}\n{element('attachment', template, name='pull request template')}"


class Description:
    def __init__(self, git: Git, base: str, head: str, job: PublishJob, clean: Callable[..., str]) -> None:
        self._job, self._run, self._clean = job, job.summary, clean
        self.has_failed = job.summary.check == "failed"
        options = ("--no-show-signature", "--reverse", "--format=%h %B")
        logged = git.entries("log", *options, f"{base}..{head}", "--")
        self._commits = [to_utf8(entry).partition(" ")[::2] for entry in logged]
        self._size = git.using({"LC_ALL": "C"})("diff", "--shortstat", f"{base}...{head}", "--").strip()

    def title(self) -> str:
        task = self._run.task.removeprefix(f"#{self._run.issue} ")
        titles = [
            *_TITLE.findall(self._run.response)[:1],
            *(message for _, message in self._commits if len(self._commits) == 1 and not self._run.issue),
            re.split(r"(?<=\w\w)\.\s", task)[0],
        ]
        lines = (re.sub(r"(?i)^(?:\W*\b(?:wip|draft)[:\])])+", "", title).strip(" *_\n") for title in titles)
        line = next(filter(None, lines), "Update the code").partition("\n")[0]
        line = self._clean(line).partition("\n")[0]
        return line if len(line) <= _MAX_TITLE else f"{line[: _MAX_TITLE - 1].rstrip()}…"

    def body(self, template: str) -> str:
        attribution = self._job.forge.attribution
        closes = f"Closes #{self._run.issue}" if self._run.issue else ""
        credit = "Opened by Raider Hall." if attribution is None else attribution[:1000]
        end = "\n\n".join(filter(None, (closes, self._status(), credit)))
        return f"{self._answer(self._run.response, template, len(end))}\n\n{end}"

    def _answer(self, response: str, template: str, taken: int) -> str:
        answer = _TITLE.sub("", response, 1).strip().removesuffix((self._job.forge.attribution or "").strip())
        for comment in _COMMENTS.findall(template):
            answer = answer.replace(comment, "")
        room = max(_MAX_BODY - len(template) - taken, 0) // 2  # making it safe can double its length
        answer = _TICK.sub(r"\1[ ]", self._clean(answer, limit=room, closes=self._run.issue))
        text = _fill(_COMMENTS.sub("", template).strip(), answer)
        return f"{text}\n\n<!-- end of description: {_digest(text)} -->".lstrip()

    def updated(self, body: str, template: str = "", *, is_draft: bool) -> tuple[str, bool]:
        """A draft stays one if a person, and not a failed check, has made it one."""
        old = _ANSWER.match(body)
        if old and _digest(old[1]) == old[2] and _TITLE.search(self._run.response):
            rest = body[old.end() :]
            body = self._answer(_REPLIES.sub("", self._run.response), template, len(rest)) + rest
        if not (found := _STATUS.search(body)):
            return body, self.has_failed or is_draft
        is_draft = self.has_failed or (is_draft and found[1] != "failed")
        if _digest(found[3]) == found[2]:
            status = self._status()
        else:
            status = found[0].replace(found[1], self._run.check or "unchecked", 1)
        changed = body[: found.start()] + status + body[found.end() :]
        return changed if len(changed) <= _MAX_BODY else body, is_draft

    def _status(self) -> str:
        text = "\n\n".join(self._paragraphs())
        opening = f"<!-- run status: {self._run.check or 'unchecked'} {_digest(text)} -->"
        return f"{opening}\n\n{text}\n\n<!-- end of run status -->"

    def _paragraphs(self) -> Iterator[str]:
        run = self._run
        yield "---"
        yield f"**Task:** {self._line(run.task, 1000)}"
        yield f"**Changes:** {self._size or 'none'}"
        yield self._list([f"{short} {message.partition(chr(10))[0]}" for short, message in self._commits])
        if run.guarded:
            yield f"**Protected files that it changes:**\n\n{self._list(run.guarded)}"
        yield from self._verdicts()
        if self.has_failed and run.check_output.strip():
            yield self._clean(fenced(run.check_output.strip()[-_MAX_OUTPUT:]))
        yield f"**Cost:** {_describe_cost(Cost.of(run), run.tokens)}, in run `{run.run}`."
        failure = "The goal is not met." if run.goal and not run.goal.passed else "The check fails."
        left = [*[failure] * self.has_failed, *self._closed_by_commits(), *run.left]
        yield f"**Left:**\n\n{self._list(left)}" if left else "**Left:** nothing that the run has recorded."

    def _verdicts(self) -> Iterator[str]:
        run, check, goal = self._run, self._job.commands.check, self._run.goal
        if not (run.check or goal):
            yield "**Check:** none ran, because no `merge_check` is set."
        elif check and not (goal and goal.command == check):  # the goal runs once the check has passed
            yield f"**Check:** `{self._command(check)}` {'passed' if run.has_missed_goal else run.check}."
        if goal:
            verdict = "passed at check" if goal.passed else "has not passed. Checks:"
            yield f"**Goal:** `{self._command(goal.command)}` {verdict} {goal.attempts}."

    def _command(self, text: str) -> str:
        return self._line(text, 500).replace("`", "'")

    def _closed_by_commits(self) -> Iterator[str]:
        for short, message in self._commits:
            for number in dict.fromkeys(CLOSING.findall(message)):
                if int(number[:20]) != self._run.issue:
                    yield f"Commit {short} has a keyword that ends issue {number} when it is merged."

    def _list(self, items: list[str]) -> str:
        more = [f"- and {len(items) - _MAX_ITEMS} more"] * (len(items) > _MAX_ITEMS)
        return "\n".join([*(f"- {self._line(item, 250)}" for item in items[:_MAX_ITEMS]), *more])

    def _line(self, text: str, limit: int) -> str:
        """The first word keeps a code fence from starting, inside which mentions would be left."""
        line = textwrap.shorten(self._clean(". " + " ".join(text.split())), limit, placeholder=" …")
        return self._clean(line).removeprefix(".").strip()  # again, since the cut may have opened a code span


def _fill(template: str, answer: str) -> str:
    """An answer that has the template's headings replaces it. Any other goes under the fitting heading."""
    headings = [(found, (found[1] or found[2]).lower()) for found in _HEADING.finditer(template)]
    answered = {"".join(groups).lower() for groups in _HEADING.findall(answer)}
    if headings and all(name in answered for _, name in headings):
        return answer
    at = next((found.end() for found, name in headings if _ABOUT.search(name)), 0)
    return "\n\n".join(filter(None, (template[:at], answer, template[at:].strip())))


def _describe_cost(cost: Cost, tokens: int) -> str:
    counted = f"{tokens:,} tokens"
    if cost.is_partial and not cost.known:
        return f"{counted}, at an unknown price" if tokens else "unknown"
    text = "over " * cost.is_partial + _dollars(cost.known)
    text += f" ({_dollars(cost.reported)} of it reported by an outside agent)" * bool(cost.reported)
    return f"{text} for {counted}" if tokens or not cost.reported else text


def _dollars(amount: float) -> str:
    return "under $0.01" if 0 < amount < 0.01 else f"${amount:,.2f}"


def _top(folder: str) -> str:
    return folder.partition("/")[0].lower()


def _digest(text: str) -> str:
    """Line endings, spaces and escapes change on the way to a forge."""
    return sha256(re.sub(r"[\s\\]", "", text).encode(errors="replace")).hexdigest()[:16]
