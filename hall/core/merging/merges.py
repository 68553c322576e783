"""The merge queue.

A merge waits for its author's run to end, then queues, and then runs. After a conflict or a failed check the
branch is sent back to its author, and the merge starts over. An author that requests its own merge gets the
result directly. A merge fails when its author changes nothing, or submits files that have failed before.
Only the user can land a branch that changes protected files. A delivery uses the queue too, so that no two
checks ever run at once. Merges that wait together run as a batch, and keep their places in the queue until
they have a verdict.
"""

from typing import Any

from msgspec.structs import replace

from hall.core import (
    branches,
    concurrency,
    frozen_notes,
    goals,
    inboxes,
    lifecycle,
    run_branches,
    target_check,
    team_text,
)
from hall.core.agent_states import Wait
from hall.core.branch_records import FailureStatus
from hall.core.events import AbortMerge, RefusedError, StartMerge
from hall.core.hall_state import HallState
from hall.core.merging import attempts, batches, merge_results, reviews
from hall.core.records import Agent, Merge
from hall.protocol import git_jobs
from raider_worker.protocol import stream
from raider_worker.protocol.tool_calls import Result

UNTRUSTED = "the project's merge_check is not trusted, so nothing is merged; see `hall trust`"
NO_TARGET = "there is no branch to merge onto: HEAD was detached, or there was no repository"

_MAX_FAILED_TREES = 20
_REGROUP_WITHIN = 0.25  # seconds, in which a git job has hardly started

_UNCHANGED = "its author changed nothing when it was sent back"
_REPEATED = "the same files have failed this check before, so it was not run again"


def request(hall: HallState, caller: Agent, key: str, author: Agent, *, review_fix: bool = False) -> None:
    tree = caller.tree
    if author.delivery or author.attempt:
        raise RefusedError(f"the Hall delivers the branch of {author.name} when its run ends")
    if tree.settings.deliver and not author.run_branch:  # the call has needed no permission
        raise RefusedError(f"only the user can merge {author.label}, which is not on a run branch")
    if author is not caller and author in caller.lineage:
        raise RefusedError(f"{author.name} cannot finish before you do, so you cannot wait for its merge")
    if tree.settings.untrusted_check:
        merge_results.record_failure(hall, author, "not_tried", UNTRUSTED)
        raise RefusedError(f"{UNTRUSTED}. The user can then run `hall merge {author.id}`")
    if author.target is None:
        merge_results.record_failure(hall, author, "not_tried", NO_TARGET)
        raise RefusedError(f"{NO_TARGET}. The user can check one out and run `hall merge {author.id}`")
    review_fix &= author is not caller
    merge = register(hall, Merge(author, author.target, tree.commands, review_fix=review_fix))
    target_check.request(hall, caller.lead)  # a crash may have interrupted it
    merge.waiters[caller.id, key] = caller
    concurrency.wait(hall, caller, Wait.MERGE, key, author.id)


def request_by_user(hall: HallState, requested: Merge) -> None:
    if requested.author.attempt:
        attempts.prefer(hall, requested.author)
        requested.author = requested.author.lead
    author = requested.author
    if (delivery := author.delivery) and delivery.has_open_pull_request:
        raise RefusedError(f"{author.label} has a pull request; merge it at {delivery.url}")
    if delivery and delivery.state in ("rejected", "closed") and not run_branches.has_work(author):
        raise RefusedError(f"the work of {author.label} was {delivery.state}, and its branch is removed")
    if delivery and author.live and not ((pending := hall.merges.get(author.id)) and pending.by_user):
        raise RefusedError(f"{author.label} is still running; merge it after `hall wait {author.id}`")
    merge = register(hall, requested)
    branch = merge.author.own_branch
    merge.by_user = True
    branch.retries, branch.failed_trees, branch.sent_back_as = 0, [], ""
    hall.save(merge.author)


def advance(hall: HallState) -> None:
    """Runs after each event."""
    if not hall.merges:
        return
    for agent in [*hall.changed_agents.values()]:
        if agent.ending is not None or agent.waits.has(Wait.MAIL) or not agent.live:
            stop_waiting(hall, agent)
        if (merge := hall.merges.get(agent.id)) and merge.stage == "author" and not agent.live:
            assert agent.outcome is not None
            if agent.state == "completed":
                _enqueue(hall, merge)
            else:
                why = f"its author's run ended {agent.state}: {agent.outcome.error}"
                if not agent.own_branch.is_sent_back:
                    merge_results.record_failure(hall, agent, "not_tried", why)
                merge_results.fail(hall, merge, "refused", why)
    while not hall.is_checking and hall.merge_queue:
        merge = next(iter(hall.merge_queue.values()))
        if merge.author.tree_id in hall.checks_due:
            target_check.start(hall, merge.author.tree_id)
            return
        if _is_ready(merge):
            _start(hall, _next_batch(hall))
        else:  # its author has been resumed
            _dequeue(hall, merge)
    _regroup(hall)


def _next_batch(hall: HallState) -> list[Merge]:
    waiting = [
        each
        for each in hall.merge_queue.values()
        if each.stage == "merging" or (_is_ready(each) and each.author.tree_id not in hall.checks_due)
    ]
    return batches.choose(waiting, hall.environment_of)


def _regroup(hall: HallState) -> None:
    """Of merges that are requested at once, the first has started alone. It starts again with the rest."""
    first = hall.current_merge
    is_new = first and 0 <= hall.now - first.started < _REGROUP_WITHIN and not first.suspected_of
    if first and is_new and not (first.behind or first.aborted) and _next_batch(hall)[1:]:
        _abort(hall)


def _abort(hall: HallState) -> None:
    if first := hall.current_merge:
        first.aborted = True
        hall.effects.append(AbortMerge(first))


def on_attempted(hall: HallState, first: Merge, outcome: git_jobs.MergeResult) -> None:
    results = dict(zip([first, *first.behind], [outcome, *outcome.behind], strict=True))
    hall.current_merge, first.behind = None, []
    batches.narrow([*hall.merge_queue.values()], results)
    for merge, result in results.items():
        is_cut_off = (
            first.aborted and merge.is_wanted and (result.status == "refused" or result.prepare_error)
        )
        if result.status == "postponed" or (is_cut_off and not batches.needs_own_verdict(merge)):
            merge.stage = "queued"
            drop_if_unwanted(hall, merge)
        else:
            _dequeue(hall, merge)
            _on_verdict(hall, merge, result)


def _on_verdict(hall: HallState, merge: Merge, result: git_jobs.MergeResult) -> None:
    frozen_notes.on_verdict(merge.author, result.detail, result.put_back)
    if merge.author.delivery:
        run_branches.on_attempted(merge.author, result, merge.commands.check, by_user=not merge.delivers)
    if merge.goal and result.goal != "failed":
        has_passed = result.goal and (merge.is_wanted or merge.author.stopping)
        goals.judge(hall, merge.author, git_jobs.GoalResult(status="passed") if has_passed else None)
    if result.goal == "failed":
        _miss_goal(hall, merge, result)
    elif result.status in ("merged", "ready"):
        merge_results.succeed(hall, merge, result)
    elif result.status == "needs_review":
        text, branch = reviews.describe_fix(merge, result), merge.author.own_branch
        branch.failure, branch.fix_base = None, ""
        merge_results.finish(hall, merge, result, Result(text))
    elif result.status == "refused":
        why = team_text.needs_approval(merge, result) if result.guarded else result.detail
        if merge.is_wanted:  # otherwise it was aborted
            merge_results.record_failure(hall, merge.author, "refused", why)
        merge_results.fail(hall, merge, "refused", why)
    else:
        _reject(hall, merge, result)


def _miss_goal(hall: HallState, merge: Merge, result: git_jobs.MergeResult) -> None:
    """Counts under `max_attempts`, and not under `max_merge_retries`."""
    lead, why = merge.author, team_text.short_merge_error(merge, result)
    merge_results.record_failure(hall, lead, "check_failed", why, result.detail)
    verdict = git_jobs.GoalResult(status="failed", detail=result.detail) if merge.is_wanted else None
    is_updated = merge.lands and not result.prepare_error
    note = f"That was with the latest {merge.target}, which is now merged into your worktree. " * is_updated
    is_sent_back = goals.judge(hall, lead, verdict, note + team_text.updated_files(result))
    merge_results.fail(hall, merge, "check_failed", why)
    if failure := lead.own_branch.failure:
        failure.sent_back = is_sent_back


def _reject(hall: HallState, merge: Merge, result: git_jobs.MergeResult) -> None:
    """Handles a conflict or a failed check."""
    author, branch = merge.author, merge.author.own_branch
    status: FailureStatus = "conflict" if result.status == "conflict" else "check_failed"
    last = branch.failure
    answer = author.outcome.response if author.outcome and last and last.sent_back else None
    if answer and author.kept_answer:
        answer = author.last_text
    if result.repeated and last and branch.failed_trees[-1:] == [result.tree]:
        result = replace(result, detail=last.output)
    elif result.tree:
        branch.failed_trees = [*branch.failed_trees, result.tree][-_MAX_FAILED_TREES:]
    merge_results.record_failure(
        hall, author, status, team_text.short_merge_error(merge, result), result.detail
    )
    no_progress = _UNCHANGED if result.unchanged else _REPEATED if result.repeated else ""
    if no_retry_reason := no_progress or result.prepare_error or _why_no_retry(merge):
        why = team_text.merge_abandoned(merge, result, no_retry_reason, answer or "")
        merge_results.fail(hall, merge, result.status, why)
    elif merge.sends_back:
        _send_back(hall, merge, result)
    else:  # a retry became possible during the attempt, so the worktree is not prepared for a fix
        _enqueue(hall, merge)


def stop_waiting(hall: HallState, agent: Agent, why: str | None = None) -> None:
    """Without `why` the call stays open, and a replay requests the merge again."""
    for key, author_id in agent.waits.pop(Wait.MERGE, {}).items():
        merge = hall.merges[author_id]
        del merge.waiters[agent.id, key]
        if why:
            hall.answer_call(agent, key, Result(why, is_error=True))
        drop_if_unwanted(hall, merge)


def drop_user_requests(hall: HallState) -> None:
    for merge in [*hall.merges.values()]:
        merge.by_user = False
        drop_if_unwanted(hall, merge)


def register(hall: HallState, requested: Merge) -> Merge:
    author = requested.author
    if author.branch is None:
        raise RefusedError(f"{author.label} has no worktree of its own, so there is nothing to merge")
    if author.state == "interrupted":
        raise RefusedError(f"{author.label} is interrupted; resume it or stop it first")
    if author.run_branch and author.lead.waits.has(Wait.DELIVERY):
        raise RefusedError(f"{author.run_branch} is being delivered; try again afterwards")
    merge = hall.merges.setdefault(author.id, requested)
    merge.review_fix |= requested.review_fix
    hall.trees[author.tree_id] = hall.waiting_trees[author.tree_id] = author.tree
    author.tree.merges[author.id] = merge
    if merge.stage == "author":
        _enqueue(hall, merge)
    return merge


def _is_ready(merge: Merge) -> bool:
    author = merge.author
    if merge.delivers:
        return True  # or it would have been dropped
    if author in merge.waiters.values():
        return not author.live_children  # they work in its worktree, or start from it
    return not author.live and author.state != "interrupted"


def _enqueue(hall: HallState, merge: Merge) -> None:
    merge.stage = "queued"
    hall.merge_queue[merge.author.id] = merge


def _dequeue(hall: HallState, merge: Merge) -> None:
    merge.stage, merge.suspected_of = "author", None
    del hall.merge_queue[merge.author.id]


def _start(hall: HallState, batch: list[Merge]) -> None:
    first, *behind = batch
    hall.current_merge, first.behind, first.started, first.aborted = first, behind, hall.now, False
    for merge in batch:
        _begin(hall, merge, [each.author.name for each in batch if each is not merge])
    job = _merge_job(first, behind) if first.lands else _check_job(first)
    hall.effects.append(StartMerge(first, job))


def _begin(hall: HallState, merge: Merge, others: list[str]) -> None:
    author, branch = merge.author, merge.author.own_branch
    merge.stage = "merging"
    merge.tasks = author.tree.board.held_by(author.id, "awaiting_merge")
    merge.sends_back = not _why_no_retry(merge)
    if branch.failure and branch.failure.time < author.tree.last_prompt_time:
        branch.failed_trees = []  # the user may have changed the check, or what it depends on
        hall.save(author)
    if branch.failure and branch.failure.sent_back:
        branch.failure.checking_fix = True
        hall.save(author)
    if merge.goal:
        goals.announce_start(hall, author)
    if not merge.delivers:
        check = merge.commands.check or None
        hall.publish(author, stream.MergeStarted(*merge_results.identity(merge), check, others))


def _job_fields(merge: Merge) -> dict[str, Any]:
    author, branch = merge.author, merge.author.own_branch
    fields = branches.job_fields(author)
    fields.update(commands=merge.commands, failed_trees=branch.failed_trees, sent_back_as=branch.sent_back_as)
    fields.update(policy=branches.policy_for(author), goal=merge.goal)
    return fields


def _check_job(merge: Merge) -> git_jobs.CheckJob:
    return git_jobs.CheckJob(**_job_fields(merge), pushed=merge.author.own_delivery.pushed)


def _merge_job(merge: Merge, behind: list[Merge]) -> git_jobs.MergeJob:
    author, branch = merge.author, merge.author.own_branch
    fields = _job_fields(merge)
    fields["target"] = merge.target
    is_approved = merge.by_user and not branch.retries  # the user has not seen a later fix
    return git_jobs.MergeJob(
        **fields,
        behind=[_merge_job(each, []) for each in behind],
        suspected_of=merge.suspected_of and replace(merge.suspected_of, behind=[]),
        head=branch.head,
        in_use=author.live and not merge.delivers,
        send_back=merge.sends_back,
        fix_base=reviews.fix_base(merge),
        reviewed=branch.review.head if branch.review else "",
        may_change_guarded=is_approved or merge.is_onto_run_branch,
        tidy=author.lead.delivery is not None,
    )


def _why_no_retry(merge: Merge) -> str:
    """Why the branch cannot be sent back to its author, or "" if it can."""
    author, limits = merge.author, merge.author.tree.settings.limits
    if not merge.is_wanted:
        return "nobody waits for it"
    if author.own_branch.retries >= limits.max_merge_retries:
        return f"it has used its {limits.max_merge_retries} attempts at a fix (max_merge_retries)"
    try:
        lifecycle.check_reachable(author)
    except RefusedError as refusal:
        return str(refusal)
    return merge.no_retry_reason or author.tree.spend.budget_error(limits) or ""


def _send_back(hall: HallState, merge: Merge, result: git_jobs.MergeResult) -> None:
    author, branch, text = merge.author, merge.author.own_branch, team_text.sent_back(merge, result)
    merge.stage = "author"
    branch.retries += 1
    branch.sent_back_as, branch.fix_base = result.sent_back_as, branch.fix_base or branch.head
    if branch.failure:
        branch.failure.sent_back = True
    hall.touch(author)
    error = team_text.merge_error(merge, result)
    if merge.delivers:
        merge_results.remove(hall, merge)
        run_branches.announce(hall, author, "sent_back", error)
        text = f"{text} Then finish with an answer that describes the whole change, and not only the fix."
        inboxes.post_from_queue(hall, author, text)
        return
    hall.publish(author, stream.MergeReturned(*merge_results.identity(merge), result.status, error))
    if author in merge.waiters.values():
        stop_waiting(hall, author, f"{text} Once you have fixed it, call hall_merge again.")
        return
    inboxes.post_from_queue(
        hall, author, f"{text} Once you have fixed it, finish, and the merge is tried again."
    )
    if author.parent and not author.parent.live:
        merge.resumed_parent = hall.now
    ended = author.lead.outcome
    lifecycle.resume_detached(hall, author)
    if ended and merge.by_user:
        author.lead.kept_answer, author.lead.kept_output = ended.response or "", ended.structured_output


def drop_if_unwanted(hall: HallState, merge: Merge) -> None:
    if merge.is_wanted:
        return
    if merge.stage == "merging":
        _abort(hall)  # the others of its batch start again without it
    else:
        merge_results.fail(hall, merge, "refused", "nobody waits for the merge any more")
