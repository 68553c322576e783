"""Formats tasks, branches and merges for models and for machine output."""

import re

from hall.core.branch_records import Branch, MergeFailure
from hall.core.records import Agent, Merge, Tree
from hall.core.tasks import Task
from hall.protocol.git_jobs import FROZEN, MergeResult, branch_of
from raider_worker.protocol.mail import agent_message
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.rows import FailedMerge, TargetCheck, TaskRow, WorktreeRow

REFUSALS = ("refused", "not_tried")
TARGET_CHECK = "target-check"  # the prefix of its mail's id

_MAX_LISTED_TASKS = 300
_MAX_LISTED_FILES = 20
_MAX_LINE = 300
_MAX_OUTPUT = 3000  # in a record, which is saved with many events
_HOOK_REFUSAL = re.compile(r"the [\w-]+ hook ")  # the start of a failure's reason
# The start of a test runner's failure, a linter's or compiler's finding, or a rule of commitlint.
_FAILURE = re.compile(
    r"ERROR|FAIL|error|\s*\d+:\d+\s+error\b|\S+:\d+:(?:\d+:)? (?:error|[A-Z]+\d)|✖.*\[[a-z-]+\]$"
)


def task_row(tree: Tree, task: Task) -> TaskRow:
    owner_name, waits_for = task.owner and tree.agents[task.owner].name, tree.board.blockers(task)
    blocked_by, merge = [*task.blocked_by], _merge_row(_merge_failure_of(tree, task))
    return TaskRow(task.id, task.subject, task.status, task.owner, owner_name, blocked_by, waits_for, merge)


def task_line(tree: Tree, task: Task) -> str:
    failure = _merge_failure_of(tree, task)
    facts = [failure_state(failure) if failure else task.status]
    if task.owner:
        facts.append(f"owner {tree.agents[task.owner].name}")
    if task.branch_owner and not failure:
        facts.append(f"unblocks others after hall_merge of {task.branch_owner}")
    if task.status == "pending" and (blockers := tree.board.blockers(task)):
        facts.append(f"blocked by {', '.join(blockers)}")
    return f"#{task.id} {task.subject} [{'; '.join(facts)}]"


def task_details(tree: Tree, task: Task) -> str:
    notes = (f"Note by {note.by}: {note.text}" for note in task.notes)
    return "\n".join(filter(None, [task_line(tree, task), task.description, *notes]))


def task_list(tree: Tree, attempt_id: str) -> str:
    own = (task for task in tree.board.tasks.values() if task.attempt_id == attempt_id)
    tasks = [task for task in own if task.status != "deleted"]
    shown = sorted(tasks, key=lambda task: task.status == "completed")[:_MAX_LISTED_TASKS]
    lines = [task_line(tree, task) for task in sorted(shown, key=lambda task: int(task.id))]
    rest = [f"and {len(tasks) - len(shown)} more"] if tasks[len(shown) :] else []
    return "\n".join([*lines, *rest]) or "The board is empty."


def claimed(tree: Tree, task: Task) -> str:
    details = task_details(tree, task)
    return f"taskId: {task.id}\nYou own it. Mark it with task_update when it is done.\n{details}"


def worktree_row(agent: Agent) -> WorktreeRow | None:
    if (branch := agent.branch) is None or branch.state == "unborn":
        return None
    return WorktreeRow(
        branch=branch_of(branch.name),
        path=branch.path,
        state=branch.state,
        commits=branch.commits,
        files=branch.files,
        keep_reason=branch.keep_reason or None,
        merged_commits=branch.merged_commits,
        merge=_merge_row(branch.failure),
        unfinished=branch.unfinished or None,
        unreviewed=branch.unreviewed or None,
        saved=branch.saved or None,
        saved_files=branch.saved_files,
    )


def merge_state(status: str, *, sent_back: bool = False) -> str:
    """A short label for a failed merge."""
    if status == "needs_review":
        return "fix needs review"
    if status in REFUSALS:
        return "merge refused"
    return f"{'sent back' if sent_back else 'merge failed'} ({status.replace('_', ' ')})"


def failure_state(failure: MergeFailure | FailedMerge) -> str:
    """As `merge_state`, for a failure whose reason is known."""
    if isinstance(failure, MergeFailure) and failure.checking_fix:
        return "checking the fix"
    status = "refused by a hook" if is_hook_refusal(failure) else failure.status
    status = FROZEN if failure.reason.startswith(FROZEN) else status
    return merge_state(status, sent_back=failure.sent_back)


def is_hook_refusal(failure: MergeFailure | FailedMerge) -> bool:
    return failure.status == "check_failed" and bool(_HOOK_REFUSAL.match(failure.reason))


def describe_outcome(outcome: Outcome) -> str:
    return f"{outcome.status} ({outcome.reason}): {outcome.error}"


def queue_message(text: str) -> str:
    return agent_message("merge queue", "hall", text)


def target_failure(check: TargetCheck) -> str:
    if check.status == "not_run":
        return f"the merge check `{check.command}` could not be run on {check.target}: {check.detail}"
    return f"{check.target} already fails the merge check, at {check.commit[:10]}: {check.detail}"


def short_target_failure(check: TargetCheck) -> str:
    first, _, output = target_failure(check).strip().partition("\n")
    return f"{first[: 2 * _MAX_LINE]} {excerpt(output)}".rstrip()


def excerpt(output: str) -> str:
    """The first line that names a failure, and the last line, where most test runners put their result."""
    lines = output.strip().splitlines()
    errors = [line for line in lines if _FAILURE.match(line)]
    return " … ".join(" ".join(line[:_MAX_LINE].split()) for line in dict.fromkeys(errors[:1] + lines[-1:]))


def shorten_output(output: str) -> str:
    """The first line of a failed command's output says how it ended, and the last lines say why."""
    if len(output) <= _MAX_OUTPUT:
        return output
    start = output.partition("\n")[0][:_MAX_LINE] + "\n[…]\n"
    return start + output[len(start) - _MAX_OUTPUT :]


def saved_files(folder: str, files: list[str]) -> str:
    return f"files that git ignores are not on its branch, and are saved in {folder}: {_listed(files)}"


def work_location(agent: Agent) -> str:
    """Describes where an ended agent's work is."""
    if (branch := agent.branch) is None or branch.state == "unborn":
        return ""
    saved = f" The {saved_files(branch.saved, branch.saved_files)}." if branch.saved else ""
    return _branch_state(agent, branch) + saved


def merge_preview(tree: Tree, author: Agent | None) -> str:
    branch, check = author.branch if author else None, tree.settings.merge_check
    source = f"the branch {branch_of(branch.name)}" if branch else "this agent's branch"
    text = f"Merges {source} into {author.target if author else tree.target}" + (
        f", if `{check}` passes." if check else ", with no check."
    )
    if author and not author.live and branch and branch.commits:
        return f"{text}\nIt has {branch.commits} commit(s) that change {_listed(branch.files)}."
    return text


def merged(merge: Merge, result: MergeResult, *, unfinished: str, unreviewed: str) -> str:
    name, branch = merge.author.name, merge.author.own_branch
    command = merge.commands.check
    check = f"`{command}` passed" if command else "no merge_check is set, so none ran"
    if command and result.checked_with:
        check += f" on it together with {result.checked_with} other branch{'es' * (result.checked_with > 1)}"
    lines = [
        f"Merged {name} into {merge.target} as {result.head[:10]}; {check}."
        if result.commits
        else f"{merge.target} already has all the work of {name}; there was nothing to merge.",
        *(f"{commit.id[:10]} {commit.subject}" for commit in result.commits),
        result.guarded and f"It changed protected files: {result.guarded}.",
        unfinished and f"This work is unfinished: the run of {name} ended {unfinished}",
        _unmet_goal(merge) if result.commits else "",
        unreviewed and f"Not reviewed: {unreviewed}.",
        branch.saved and f"The {saved_files(branch.saved, branch.saved_files)}.",
    ]
    return "\n".join(filter(None, lines))


def _unmet_goal(merge: Merge) -> str:
    author, goal = merge.author, merge.author.goal_row
    if not (merge.by_user and goal) or goal.passed:
        return ""
    return f"This work has not passed its goal, `{goal.command}`. `hall undo {author.id}` takes it back."


def needs_approval(merge: Merge, result: MergeResult) -> str:
    diff = f"git diff {merge.target}...{branch_of(merge.author.own_branch.name)}"
    return (
        f"only the user can merge it, with `hall merge {merge.author.id}`, because it changes protected "
        f"files: {result.guarded}. `{diff}` shows the changes"
    )


def merge_error(merge: Merge, result: MergeResult) -> str:
    match result.status:
        case "check_failed" if result.frozen:
            return result.detail.partition("\n")[0]  # the rest is for its author
        case "check_failed" if result.by_hook:
            return f"a commit hook refused the branch:\n{result.detail}"
        case "check_failed" if not merge.lands:
            return f"the branch fails its check:\n{result.detail}"
        case "conflict":
            return f"the branch conflicts with {merge.target} in {_listed(result.files)}"
        case "check_failed":
            return f"the branch fails its check once it is merged with {merge.target}:\n{result.detail}"
    return result.detail


def short_merge_error(merge: Merge, result: MergeResult) -> str:
    if result.status != "check_failed":
        return merge_error(merge, result)
    first_line = result.detail.partition("\n")[0].removesuffix(":") or "the check failed"
    return "; ".join(filter(None, [first_line, _target_note(merge, result)]))


def _target_note(merge: Merge, result: MergeResult) -> str:
    """Notes that the target fails the same check, if it does."""
    check = merge.author.tree.target_check
    if result.status != "check_failed" or result.by_hook or result.frozen or not (check and check.is_failing):
        return ""
    if (check.command, check.target) != (merge.commands.check, merge.target):
        return ""
    if check.status == "not_run":
        return f"the check could not be run on {check.target} without this branch either"
    return f"{check.target} already failed this check without the branch, at {check.commit[:10]}"


def sent_back(merge: Merge, result: MergeResult) -> str:
    remedy = (
        "Edit those files so that they keep the intent of both sides and hold no conflict markers."
        if result.status == "conflict"
        else f"Fix the cause, and do not weaken the {'hook' if result.by_hook else 'check'}."
    )
    if result.frozen:
        remedy = result.detail.partition("\n")[2]
    if result.advice:
        remedy = f"{result.advice} Do not weaken the hook."
    if result.status == "check_failed" and result.files:
        remedy = f"First resolve the conflicts that this left in {_listed(result.files)}. {remedy}"
    if not merge.lands:
        error = merge_error(merge, result)
        return f"Your work was not delivered: {error}\n\n{remedy} If you cannot, change nothing and say why."
    return (
        f"Your work was not merged: {_error_with_target_note(merge, result)}\n\n"
        f"Your worktree now has the latest {merge.target} merged in. {updated_files(result)}{remedy} "
        "If you cannot, change nothing and say why: that ends the merge."
    )


def updated_files(result: MergeResult) -> str:
    return f"That changed {_listed(result.updated)}: read again before you edit. " * bool(result.updated)


def merge_abandoned(merge: Merge, result: MergeResult, no_retry_reason: str, answer: str) -> str:
    lines = [_error_with_target_note(merge, result), f"The merge ends here: {no_retry_reason}"]
    if result.sent_back_as and result.status == "conflict":
        lines.append(f"Its worktree has {merge.target} merged in, with the conflicts marked.")
    if answer:
        lines.append(f"When it was last sent back, {merge.author.name} answered:\n{answer}")
    return "\n".join(lines)


def _error_with_target_note(merge: Merge, result: MergeResult) -> str:
    note = _target_note(merge, result)
    return merge_error(merge, result) + (note and f"\nThe cause may lie outside the branch: {note}.")


def _branch_state(agent: Agent, branch: Branch) -> str:
    where = f"the branch {branch_of(branch.name)}, in the worktree {branch.path}"
    if branch.state == "unchanged":
        return "it leaves nothing to merge, and its worktree is removed."
    if branch.state == "merged":
        return "all its work is merged, and its worktree is removed."
    if agent.id in agent.tree.merges:  # this may be read together with that merge's result
        return f"it worked on {where}. The result of the merge that was asked for says if it succeeded."
    if branch.failure:
        return f"its merge did not go through ({branch.failure.reason}). Its work stays on {where}."
    if branch.state == "open" or branch.keep_reason:
        why = branch.keep_reason or "its run was cut off"
        return f"{where} is kept, and may hold uncommitted work: {why}."
    if not branch.commits:
        return f"it leaves nothing to merge, but {where} is kept."
    return (
        f"its work is not merged yet. It is on {where}: {branch.commits} commit(s) that change "
        f"{_listed(branch.files)}. hall_merge of {agent.id} merges it."
    )


def _merge_failure_of(tree: Tree, task: Task) -> MergeFailure | None:
    branch = tree.agents[task.branch_owner].branch if task.branch_owner else None
    return branch.failure if branch else None


def _merge_row(failure: MergeFailure | None) -> FailedMerge | None:
    return FailedMerge(failure.status, failure.reason, failure.sent_back) if failure else None


def _listed(files: list[str]) -> str:
    return ", ".join(files[:_MAX_LISTED_FILES]) + " and more" * (len(files) > _MAX_LISTED_FILES) or "no file"
