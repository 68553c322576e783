"""Inboxes. Mail is redelivered until it is acknowledged, and a run completes only with an empty inbox."""

from hall.core import board, concurrency, overlaps, reports, team_text, wrap_up
from hall.core.agent_states import Wait
from hall.core.events import INBOX, PEEK
from hall.core.flat_records import MailRecord
from hall.core.hall_state import HallState
from hall.core.records import Agent, MessageCounters
from raider_worker.protocol.mail import Mail
from raider_worker.protocol.outcome import completed, workflow_outcome


def post(hall: HallState, agent: Agent, mail: Mail, sender: Agent | None = None) -> None:
    """Wakes the agent if it waits for mail, but never resumes one that has ended."""
    if mail.id in agent.mail_ids:
        return
    agent.mail_ids.add(mail.id)
    if agent.conversation and not mail.text:
        return  # a conversation may start without a message
    if agent.is_workflow and (mail.id.startswith(team_text.TARGET_CHECK) or _is_below(sender, agent)):
        return  # its steps return their own results, and other mail would start a `follow_up`
    if sender:
        counters = agent.tree.counters
        counters.due[agent.id] = max(counters.due[agent.id], counters.chains[sender.id] + 1)
    elif mail.kind == "user" or (mail.kind == "task" and agent.depth == 0):
        agent.tree.counters, agent.tree.last_prompt_time = MessageCounters(), hall.now
        agent.lead.kept_answer = None
        if goal := agent.lead.goal:
            goal.reopen(new_attempts=True)
            hall.save(agent.lead)
        if mail.kind == "task":  # the target and the settings may have changed since the last one
            agent.tree.target_check = None
        hall.touch_tree(agent.tree)
    _store(hall, agent, mail)
    if agent.waits.has(Wait.DELIVERY, Wait.GOAL):
        hall.touch(agent)  # for that step to notice
    if conversation := agent.conversation:
        conversation.due = "user" if conversation.due == "user" or mail.kind in ("task", "user") else "mail"
        hall.touch(agent)
    advance(hall, agent)


def post_from_queue(hall: HallState, agent: Agent, text: str, source: str = "merge") -> None:
    """The id names the agent, because a slot's missions share one journal."""
    post(
        hall,
        agent,
        Mail(f"{source}:{agent.id}:{len(agent.mail_ids)}", "agent", team_text.queue_message(text)),
    )


def acknowledge(hall: HallState, agent: Agent, mail_ids: list[str]) -> None:
    for mail_id in mail_ids:
        if record := agent.inbox.pop(mail_id, None):
            record.delivered = True
            hall.save(record)


def fetch(hall: HallState, agent: Agent, acknowledged: list[str], answer: str | None) -> None:
    acknowledge(hall, agent, acknowledged)
    # A worker that fetches mail has no open call. If its journal lost one, the report comes as mail.
    # A workflow's new worker makes its calls again instead.
    for child_id in reversed({} if agent.is_workflow else agent.waits.pop(Wait.SUBAGENT, {})):
        child = agent.tree.agents[child_id]
        child.background = True
        hall.touch(child)
    board.stop_waiting(hall, agent)
    if agent.waits.has(Wait.MERGE):
        hall.touch(agent)  # for the merge queue to notice
    agent.waits.add(Wait.MAIL)
    agent.answer = answer
    advance(hall, agent)


def peek(hall: HallState, agent: Agent, acknowledged: list[str]) -> None:
    """An agent that waits for something, or is being stopped, gets its mail later."""
    acknowledge(hall, agent, acknowledged)
    conversation = agent.conversation
    if agent.state != "running" or agent.ending or (conversation and conversation.cancelled):
        hall.reply(agent, PEEK, [])
        return
    _before_reading(hall, agent, is_woken=False)
    overlaps.tell(hall, agent)
    hall.reply(agent, PEEK, reports.current_mail(agent))


def advance(hall: HallState, agent: Agent) -> None:
    """Decides whether an agent that waits for mail runs, keeps waiting or completes."""
    conversation = agent.conversation
    if not agent.waits.has(Wait.MAIL) or agent.ending or (conversation and conversation.cancelled):
        return
    is_done = agent.answer is not None and not (conversation or agent.live_children)
    if is_done and all(mail_id.startswith(f"{team_text.TARGET_CHECK}:") for mail_id in agent.inbox):
        acknowledge(hall, agent, [*agent.inbox])  # its reply would replace its answer; the user is told
    if agent.inbox or agent.answer is None:
        _before_reading(hall, agent, is_woken=agent.answer is not None)
        concurrency.enqueue(hall, agent)
    elif conversation:
        agent.waits.end(Wait.MAIL)
        hall.reply(agent, INBOX, None)
    elif agent.live_children:
        concurrency.wait(hall, agent, Wait.MAIL)
    else:
        agent.waits.end(Wait.MAIL)
        has_schema = agent.role.schema is not None
        if agent.is_workflow:
            agent.ending = workflow_outcome(agent.answer, has_schema=has_schema)
        else:
            agent.ending = completed(agent.answer, is_json=has_schema)
        hall.touch(agent)
        hall.reply(agent, INBOX, None)


def _before_reading(hall: HallState, agent: Agent, *, is_woken: bool) -> None:
    counters = agent.tree.counters
    if (due := counters.due.pop(agent.id, 0)) and is_woken:
        counters.chains[agent.id] = max(counters.chains[agent.id], due)
    if agent.conversation:
        agent.conversation.due = "nothing"
    if agent.inbox or agent.needs_model:  # or a notice would undo a final answer that hooks are reviewing
        for notice in wrap_up.notices(hall, agent):
            _store(hall, agent, notice)


def _store(hall: HallState, agent: Agent, mail: Mail) -> None:
    agent.mail_ids.add(mail.id)
    agent.inbox[mail.id] = record = MailRecord(agent.id, mail)
    hall.save(record)


def _is_below(sender: Agent | None, agent: Agent) -> bool:
    return sender is not None and agent in sender.lineage
