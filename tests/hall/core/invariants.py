"""What must hold after every event, and once the Hall is idle."""

from collections import Counter, defaultdict

from msgspec.structs import astuple

from hall.core import events
from hall.core.agent_states import BREAKABLE, CALLS, LIVE, Wait
from hall.core.records import Agent
from hall.protocol.accounting import Charge, used_up
from tests.hall.core.simulation import DEAREST


def after_event(sim, effects):
    core = sim.core
    others = [*(merge.author for merge in core.merges.values()), *core.late_closes.values()]
    assert +core.counts == Counter(agent.state for agent in core.live.values())
    assert core.trees.keys() == {agent.tree_id for agent in [*core.live.values(), *others]}
    assert sim.workers.keys() == {agent.id for agent in core.live.values() if agent.has_process}
    assert core.processes == len(sim.workers)
    saved = [e.record for e in effects if isinstance(e, events.SaveRecord) and isinstance(e.record, Agent)]
    for tree in {*core.trees.values(), *(agent.tree for agent in saved)}:
        _check_tree(sim, tree)
        assert snapshot(sim.store.tree(tree.id)) == snapshot(tree)
    for slot, missions in sim.slot_queues.items():
        running = {w.agent.lead_id for w in sim.workers.values() if w.agent.lead_id in missions}
        assert running <= {*missions[:1]}, f"{slot} runs out of order"
    launches = sum(isinstance(effect, events.LaunchWorker) for effect in effects)
    assert not (core.memory_short and launches and core.counts["running"] > 1), "launched without memory"
    assert core.requests == {agent.id: agent for agent in core.live.values() if agent.request}
    assert not any(agent.id in agent.tree.permits for agent in core.requests.values()), (
        "it waits with a permit"
    )
    assert [job.merge for job in sim.jobs if isinstance(job, events.StartMerge)] == [
        core.current_merge
    ] * bool(core.current_merge)
    checks = [job.lead for job in sim.jobs if isinstance(job, events.CheckTarget)]
    assert checks == [core.checking] * bool(core.checking)
    assert not (core.checking and core.current_merge), "two checks at once"
    assert all(lead.live for lead in (*checks, *core.checks_due.values())), "a check outlives its run"
    for answer in (e for e in effects if isinstance(e, events.ReplyToWorker) and e.key == events.INBOX):
        assert not {(answer.agent.id, mail.id) for mail in answer.body or ()} & sim.retired_mail, (
            "mail was delivered after it was acknowledged or withdrawn"
        )
        for mail in (mail for mail in answer.body or () if "not merged yet" in mail.text):
            author = answer.agent.tree.agents[mail.id.partition(":")[0]]
            assert author.branch.commits and not author.branch.failure, "a stale notification"
    _check_permit_order(sim, effects)
    _check_delivery_jobs(sim, effects)
    _check_merge_waiters(sim)
    check_merge_queue(core)
    _check_goal_jobs(sim, effects)
    _check_places(sim, effects)
    _check_spending(sim)
    for lead in sim.conversations:
        _check_conversation(sim, lead)
    can_move = (
        core.requests or sim.jobs or core.waiting_trees or (core.calls.waiting and not core.calls.holders)
    )
    can_move = can_move or any(w.can_step or w.phase == "idle" for w in sim.workers.values())
    assert can_move or not core.is_busy, "deadlock"


def _check_delivery_jobs(sim, effects):
    for effect in effects:
        if isinstance(effect, events.PublishBranch):
            lead = effect.lead
            assert lead.is_done and lead.delivery.mode == "pr" and lead.delivery.state == "working"
            assert not lead.branch.failure or lead.delivery.check == "failed", "unprepared commits go out"
        elif isinstance(effect, events.StartMerge) and (merge := effect.merge).lands:
            if merge.author.tree.settings.deliver and not merge.is_onto_run_branch and not merge.by_user:
                delivery = merge.author.delivery
                assert merge.delivers and merge.author.is_done, "an agent lands work on the user's branch"
                assert delivery.mode == "merge" and not effect.job.may_change_guarded
        elif isinstance(effect, events.CloseWorktree) and effect.job.discard:
            assert effect.agent.lead.delivery.is_finished and not effect.agent.lead.live


def _check_goal_jobs(sim, effects):
    core = sim.core
    running = [job.check for job in sim.jobs if isinstance(job, events.CheckGoal)]
    assert running == [core.current_goal_check] * bool(core.current_goal_check)
    assert not (running and (core.checking or core.current_merge)), "two checks at once"
    assert core.is_checking or not core.goal_checks, "a check waits in vain"
    waiting = {(agent.id, key) for agent in core.live.values() for key in agent.waits[Wait.GOAL]}
    assert waiting == core.goal_checks.keys(), "a check outlives its run"
    for check in core.goal_checks.values():
        assert check.is_wanted or check.aborted
        assert check.key or not check.waiter.has_process, "it works on the code that is being checked"
    for effect in effects:
        if isinstance(effect, events.StartMerge) and effect.merge.delivers:
            lead = effect.merge.author
            assert not lead.goal or effect.job.goal or lead.branch.state not in ("open", "kept"), "unchecked"
        elif isinstance(effect, events.PublishBranch) and (goal := effect.lead.goal):
            assert goal.passed or effect.job.summary.check == "failed", "an unmet goal is not a draft"


def _check_goal(lead):
    goal = lead.goal
    assert goal.attempts <= lead.tree.settings.limits.max_attempts
    assert lead.state != "completed" or goal.passed, "exit code 0, but the goal has not passed"
    assert not (lead.has_process and (goal.passed or goal.error)), "a verdict on older work"


def _check_delivery(sim, lead):
    delivery, step = lead.delivery, lead.waits[Wait.DELIVERY].get("")
    assert lead.parent is None and lead.branch
    if lead.live or lead.state == "interrupted":
        assert delivery.state == "working" or lead.stopping
    else:
        assert delivery.state != "working" and step is None
    if lead.state == "completed" and lead.id not in sim.core.merges:
        assert delivery.state != "failed", "exit code 0, but nothing was delivered"
    if delivery.state == "failed":
        assert delivery.error and lead.branch.state in ("open", "kept"), "the branch must be kept"
    is_publishing = any(isinstance(job, events.PublishBranch) and job.lead is lead for job in sim.jobs)
    is_queued = lead.id in sim.core.merges and sim.core.merges[lead.id].delivers
    assert step == ("publishing" if is_publishing else "queued" if is_queued else None), "it waits in vain"
    assert not (step and lead.has_process), "it works on a branch that is being delivered"


def _check_permit_order(sim, effects):
    launched = {effect.agent.id for effect in effects if isinstance(effect, events.LaunchWorker)}
    for tree in sim.core.trees.values():
        if any(holder in launched or holder not in sim.workers for holder in tree.permits - sim.permits):
            assert not tree.returning_queue, "a new agent overtook one that has a process"


def _check_places(sim, effects):
    core = sim.core
    for name, queue in ("missions", core.missions), ("agents", core.places):
        limit = getattr(core.limits, name)
        assert limit is None or len(queue.holders) <= limit
        assert not queue.waiting or len(queue.holders) == limit, f"a place under {name} stays free"
        assert {*queue.holders, *queue.waiting} <= core.live.keys()
        sim.reached[f"queued for {name}"] += bool(queue.waiting)
    assert all(core.live[holder].state != "waiting" for holder in core.places.holders)
    launched = [effect.agent for effect in effects if isinstance(effect, events.LaunchWorker)]
    for agent in launched + [worker.agent for worker in sim.workers.values() if worker.phase == "thinking"]:
        assert agent.id in core.places.holders, "it works without a place"
        assert agent.lead.attached or agent.lead_id in core.missions.holders, "its mission has no place"
    if any(not agent.lead.attached and agent.id not in sim.places for agent in launched):
        assert not any(core.live[key].lead.attached for key in core.places.waiting), "it overtook the user"
    for agent in core.live.values():
        assert bool(agent.waits_for) == agent.waits.has(Wait.MODEL) == bool(agent.holds)
        if agent.waits_for:
            sim.reached[f"waits for {agent.waits_for.reason}"] += 1
            assert agent.state == "waiting"
            assert agent.lead.attached or agent.lead_id in core.missions.holders, "the queue moves on"


def _check_spending(sim):
    core, cap = sim.core, sim.core.limits.usd_per_day
    calls = [call for agent in core.live.values() for call in agent.reservations.values()]
    in_flight = [call for call in calls if call.key in call.agent.in_flight]
    assert core.calls.holders.keys() == {call.key for call in in_flight}
    assert core.reserved == {call.key: call.most.dollars for call in in_flight}
    spent = core.day.total(sim.now)
    assert spent == sim.store.last_day(sim.now).total(sim.now), "a restart would change the day's spending"
    if cap is not None:
        assert spent < cap + DEAREST.dollars, "the day's cap is exceeded by more than one call"
    if core.calls.waiting:
        amounts = sorted([core.calls.peek().most.dollars, *core.reserved.values()])
        assert sum(amounts[:-1]) >= cap - spent, "a call waits needlessly"
    for tree in core.trees.values():
        limits = tree.settings.limits
        reserved = [call.most for call in calls if call.agent.tree is tree and call.key not in tree.due_calls]
        assert tree.reserved == sum(reserved, Charge())
        assert not used_up(limits, tree.spend.counted - DEAREST), "a budget is exceeded by more than one call"
        assert not tree.due_calls or (reserved and used_up(limits, tree.spend.counted + tree.reserved))
        assert tree.running == {agent.id for agent in tree.live.values() if agent.state == "running"}
        if limits.timeout and any(tree.live[each].ending is None for each in tree.running):
            assert (tree.deadline, tree.id) in core.deadlines, "its timeout would be missed"
    for call in (call for call in calls if call not in in_flight and call.agent.ending is None):
        assert call.agent.waits_for, "a held call is not shown"
        if cap is not None and spent >= cap:
            assert call.agent.waits_for.reason == "usd_per_day" and not call.agent.lead.attached


def _check_merge_waiters(sim):
    waiting = {
        (agent.id, key): sim.core.merges[author]
        for agent in sim.core.live.values()
        for key, author in agent.waits[Wait.MERGE].items()
    }
    assert waiting == {call: merge for merge in sim.core.merges.values() for call in merge.waiters}, (
        "a merge and its waiters disagree"
    )
    for agent_id, _ in waiting:
        assert sim.core.live[agent_id].ending is None, "a stopped agent still waits for a merge"


def check_merge_queue(core):
    first = core.current_merge
    batch = [first, *first.behind] if first else []
    assert core.merge_queue == {key: merge for key, merge in core.merges.items() if merge.stage != "author"}
    assert batch == [merge for merge in core.merge_queue.values() if merge.stage == "merging"], "out of order"
    assert core.is_checking or not core.merge_queue, "a merge waits in vain"
    for merge in core.merges.values():
        assert merge.is_wanted or (merge in batch and first.aborted), "a cancelled merge may land"
        assert merge is first or not merge.behind
        assert merge.stage != "author" or not merge.suspected_of, "a fix inherits a suspicion"
    for merge in batch if batch[1:] else ():
        assert core.environment_of(merge.author.tree_id) == core.environment_of(first.author.tree_id)
        assert merge.author.tree.settings.protect == first.author.tree.settings.protect
        assert merge.lands and not merge.goal, "it needs a verdict of its own"
        assert (merge.target, merge.commands) == (first.target, first.commands), "it gets another check"
        assert len(batch) <= merge.author.tree.settings.limits.max_merge_batch


def _check_conversation(sim, lead):
    if (worker := sim.workers.get(lead.id)) is None or worker.phase == "starting":
        return
    is_idle = worker.phase == "idle" and not worker.replies
    assert lead.conversation.in_turn != is_idle
    if is_idle:
        assert lead.state == "waiting"
        assert [wait for wait in Wait if lead.waits.has(wait)] == [Wait.TURN], "a wait outlives its turn"
        unread = lead.inbox.keys() - worker.journal.mail.keys()
        assert all(lead.inbox[each].mail.kind not in ("task", "user") for each in unread), "the user waits"


def _check_tree(sim, tree):
    limits, agents = tree.settings.limits, tree.agents.values()
    assert tree.live == {agent.id: agent for agent in agents if agent.live}
    assert len(agents) - 1 == tree.spawned <= limits.max_agents
    assert len(tree.permits) <= limits.max_concurrent_agents
    assert not (tree.fresh_queue or tree.returning_queue) or len(tree.permits) == limits.max_concurrent_agents
    assert {a.id for a in agents if a.depth and a.state == "running"} <= tree.permits
    assert all(tree.agents[holder].state in ("running", "queued") for holder in tree.permits)
    assert tree.spend.calls == sum(agent.spend.calls for agent in agents)
    for task in tree.board.tasks.values():
        assert task.id not in tree.board.downstream([task]), "a cycle"
        if task.status == "in_progress":
            assert tree.agents[task.owner].state in (*LIVE, "interrupted"), "a task outlives its owner"
    assert tree.board.pending == sum(task.status == "pending" for task in tree.board.tasks.values())
    assert tree.board.next_free() == next(filter(tree.board.is_free, tree.board.tasks.values()), None)
    assert not (tree.claimants[""] and (tree.board.next_free() or not tree.board.pending)), "it waits in vain"
    for agent in agents:
        _check_waits(sim, agent)
        if agent.delivery:
            _check_delivery(sim, agent)
        if agent.goal and agent.parent is None:
            _check_goal(agent)
        if agent.branch and agent.branch.failure:
            assert agent.branch.state not in ("merged", "unchanged"), "a merged branch reads as failed"
        assert agent.depth <= limits.max_agent_depth
        assert agent.live_children == {child.id: child for child in agent.children if child.live}
        assert agent.live or not agent.live_children, "a live agent's parent has ended"
        assert agent.live == (agent.outcome is None)
        if agent.live and agent.ending is None:
            assert not agent.interrupted_children, "a child was left behind"
        if agent.id in sim.stopped:
            assert agent.state == "cancelled" or agent.stopping, "a stopped agent is back"
        if agent.state == "cancelled":
            assert not agent.interrupted_children
        if agent.state == "completed":
            assert not agent.inbox and not agent.interrupted_children
            assert not agent.branch or agent.branch.state != "open", "its work was left uncommitted"
        if (worker := sim.workers.get(agent.id)) and worker.phase == "thinking":
            assert agent.state == "running", "a model call without a permit"


def _check_waits(sim, agent):
    waits, tree, worker = agent.waits, agent.tree, sim.workers.get(agent.id)
    assert agent.live or not waits.has(*BREAKABLE, Wait.PERMIT, Wait.MAIL, Wait.USER, Wait.TURN)
    assert waits.has(Wait.USER) == (agent.request is not None)
    assert not waits.has(Wait.PERMIT) or agent.state == "queued"
    closes = [job.agent.id for job in sim.jobs if isinstance(job, events.CloseWorktree)]
    assert waits.has(Wait.WORKTREE) == (agent.id in closes)
    assert waits[Wait.TASK] == {
        key: task for task, calls in tree.claimants.items() for by, key in calls if by == agent.id
    }
    assert not waits.has(*BREAKABLE) or tree.id in sim.core.waiting_trees, "a deadlock would be missed"
    for child in (tree.agents[child_id] for child_id in waits[Wait.SUBAGENT]):
        assert child.live and child.parent is agent and not child.background
    if agent.live and agent.ending is None:
        assert waits.has(Wait.PERMIT) == (agent.state == "queued")
        assert not waits.has(Wait.USER, Wait.TURN) or agent.state == "waiting"
        if worker and worker.phase == "thinking":
            assert not waits.has(*CALLS, Wait.MAIL), "it calls the model while it waits"


def snapshot(tree):
    return (
        astuple(tree),
        repr(tree.board.tasks),
        [
            (
                repr(agent),
                agent.role,
                [*agent.inbox.items()],
                agent.mail_ids,
                agent.calls,
                {*agent.interrupted_children},
                [namesake.id for namesake in tree.names[agent.name]],
            )
            for agent in tree.agents.values()
        ],
    )


def when_idle(sim):
    core = sim.core
    assert not (core.trees or core.slots or core.to_launch or core.merge_queue or sim.workers)
    assert not (core.missions.holders or core.places.holders or core.calls.holders or core.uncapped_calls)
    assert all(len(started) == 1 for started in sim.started_by.values()), "a replay started a second agent"
    agents = {agent_id: sim.agent(agent_id) for agent_id in sim.ids}
    for agent in agents.values():
        for run in range(1, agent.run + 1):
            ends = [status for status in sim.ends[agent.id, run] if status != "interrupted"]
            is_paused = run == agent.run and agent.state == "interrupted"
            assert len(ends) == (0 if is_paused else 1), "a run must end once"
            if ends and agent.parent and (agent.id, run) not in sim.late_fixes:
                _check_reported(sim, agent, run)

    order = defaultdict(list)
    for sender, to, mail_id in sim.sent:
        if agents[to].session:
            order[sender, to].append(mail_id)
    for (_, to), sent in order.items():
        arrived = _mail_of(sim, agents[to])
        assert {*sent} <= {*arrived}, "a message was lost"
        if not agents[to].slot:  # a slot's missions share a journal
            assert [mail_id for mail_id in arrived if mail_id in sent] == sent


def _check_reported(sim, agent, run):
    parent, notice = agent.parent, f"{agent.id}:{run}"
    calls = [key for key, started in sim.started_by.items() if agent.id in started]
    result = parent.calls[calls[0]].result
    by_call = run == 1 and result is not None and "<usage>" in result.content
    assert by_call != (notice in parent.mail_ids), "a run is reported once, as a result or as mail"
    if parent.session and not by_call:
        assert notice in _mail_of(sim, parent), "a notification was lost"


def _mail_of(sim, agent):
    """What it has read, then what waits for its next run."""
    return [*dict.fromkeys([*sim.journals[agent.session].mail, *agent.inbox])]
