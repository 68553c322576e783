"""The core's entry point: takes one event and returns its effects."""

import msgspec

from hall.core import (
    approvals,
    branches,
    concurrency,
    conversations,
    deadlocks,
    edits,
    events,
    goals,
    hall_tools,
    held_calls,
    inboxes,
    lifecycle,
    messaging,
    reported_spending,
    run_branches,
    spending,
    target_check,
    time_limits,
    workflows,
)
from hall.core.events import Effect, Event, RefusedError, SaveRecord, UnloadTree
from hall.core.flat_records import SlotRecord
from hall.core.hall_state import HallState
from hall.core.merging import delivery, merges, pull_requests, reviews
from hall.core.records import MAX_DESCRIPTION, Agent, ConversationState, Tree
from hall.protocol.accounting import Charge, Spend
from raider_worker.protocol import stream
from raider_worker.protocol.outcome import Outcome
from raider_worker.protocol.rows import ContextUse


class HallCore(HallState):
    def handle(self, event: Event, now: float) -> list[Effect]:
        self.now = now
        self._dispatch(event)
        spending.advance(self)
        for agent in goals.drop_unwanted(self):
            lifecycle.end_if_ready(self, agent)
        delivery.advance(self)
        merges.advance(self)
        target_check.advance(self)
        goals.advance(self)
        conversations.advance(self)
        workflows.advance(self)
        concurrency.run_admitted(self)
        time_limits.advance(self)
        return self._collect()

    def _dispatch(self, event: Event) -> None:
        match event:
            case events.EventReported():
                self._record_event(event.agent, event.event)
            case events.MailRequested():
                if event.agent.is_workflow and event.answer is not None:
                    workflows.stop_unwanted(self, event.agent)
                inboxes.fetch(self, event.agent, event.acknowledged, event.answer)
            case events.MailPeeked():
                inboxes.peek(self, event.agent, event.acknowledged)
            case events.TextReported():
                event.agent.last_text = event.text
                self.touch(event.agent)
            case events.UsageRecorded():
                self._record_usage(event)
            case events.ModelCallHeld():
                held_calls.hold(self, event.agent, event.key, event.cause)
            case events.ModelCallReleased():
                held_calls.release(self, event.agent, event.key)
            case events.ReservationRequested():
                spending.request(self, event)
            case events.ModelCallEnded():
                held_calls.carry_on(self, event.agent, event.key)
                spending.end(self, event.agent, event.key)
            case events.HallToolCalled():
                hall_tools.invoke(self, event)
            case events.UserAsked():
                approvals.ask_user(self, event.agent, hall_tools.explain_merge(event.agent, event.request))
            case events.UserAnswered():
                approvals.answer(self, event.agent, event.request_id, event.reply)
            case events.TerminalClosed():
                approvals.on_terminal_closed(self, event.agent)
            case events.MailPosted():
                if event.agent.ending is None:  # a run never waits for a shell
                    inboxes.post(self, event.agent, event.mail)
            case events.NodeAssigned():
                event.agent.node = event.node
                self.touch(event.agent)
            case events.WorkerLaunched():
                event.agent.pid = event.pid
                self.touch(event.agent)
            case events.WorkerParked():
                event.agent.pid = None
                self.save(event.agent)  # it is no activity
            case events.WorkerExited():
                lifecycle.on_worker_exited(self, event)
            case events.TaskSubmitted():
                self._submit(event)
            case events.ResumeRequested():
                self._resume(event)
            case events.ResumeFailed():
                event.agent.outcome = Outcome("interrupted", "not_resumed", event.why)
                self.save(event.agent)
                self.publish(event.agent, stream.AgentWarning(f"it stays interrupted: {event.why}"))
            case events.StopRequested():
                lifecycle.stop(self, event.agent, event.outcome)
            case events.OutcomeReported():
                lifecycle.on_outcome_reported(self, event.agent, event.outcome)
            case events.TreeRecovered():
                lifecycle.recover(self, event.tree)
            case events.ShutdownStarted():
                for lead in [agent for agent in self.live.values() if agent.parent is None]:
                    lifecycle.stop(self, lead, event.outcome)
                merges.drop_user_requests(self)
            case events.MemoryChanged():
                concurrency.on_memory_measured(self, event)
            case events.LimitsChanged():
                self.limits = event.limits
            case events.TurnEnded():
                conversations.on_turn_ended(self, event.agent, event.outcome)
            case events.ConversationCommanded():
                conversations.apply_command(self, event.agent, event.command)
            case events.TurnRequested():
                conversations.reconfigure(self, event.agent, event.role, event.settings)
                inboxes.post(self, event.agent, event.task)
            case events.TurnSteered():
                messaging.deliver(self, event.agent, event.mail)
            case events.TimerFired():
                time_limits.stop_overdue(self)
                deadlocks.resolve(self)
            case events.WorktreeOpened():
                branches.on_opened(self, event.agent, event.result)
                if event.agent.delivery is None:  # a check of its own ends a delivering lead's run
                    target_check.request(self, event.agent.lead)
            case events.WorktreeClosed():
                branches.on_closed(self, event.agent, event.result)
                lifecycle.end_if_ready(self, event.agent)
            case events.MergeRequested():
                merges.request_by_user(self, event.merge)
            case events.OverlapsFound():
                event.tree.overlaps, event.tree.writers = event.overlaps, event.writers
            case events.MergeAttempted():
                merges.on_attempted(self, event.merge, event.result)
            case events.DeliveryRejected():
                branches.reject(self, event)
            case events.DeliveryUndone():
                run_branches.on_undone(self, event.agent)
            case events.BranchPublished():
                pull_requests.on_published(self, event)
            case events.BranchFetched():
                pull_requests.on_fetched(self, event.agent, event.result)
            case events.PullRequestEnded():
                pull_requests.end(self, event)
            case events.TargetChecked():
                checked = self.checking
                assert checked is not None
                target_check.on_finished(self, checked, event)
                lifecycle.end_if_ready(self, checked)
            case events.GoalChecked():
                goals.on_checked(self, event.check, event.result)
                lifecycle.end_if_ready(self, event.check.waiter)
            case events.RecordChanged():
                self.save(event.record)
            case events.SessionsRemoved():
                for agent in event.agents:
                    agent.session = None
                    self.save(agent)
                self.effects += [SaveRecord(SlotRecord(name, None)) for name in event.slots]

    def _submit(self, event: events.TaskSubmitted) -> None:
        tree = event.tree or Tree(id=event.agent, settings=event.settings, spend=Spend())
        lead = tree.agents.get(event.agent)
        if lead is not None and lead.live:
            raise RefusedError(f"{lead.label} is already running")
        if lead is not None:
            run_branches.check_change(lead, event.settings.deliver)
        is_new, role = lead is None, event.role
        branches.set_target(tree, event.target)
        if lead is None:
            lead = Agent(
                id=event.agent,
                tree_id=tree.id,
                lead_id=event.agent,
                name=event.name,
                definition=role.agent,
                engine=role.engine,
                model=role.model,
                description=(event.description or event.task.text)[:MAX_DESCRIPTION],
                session=event.session,
                slot=event.slot,
                spend=Spend(),
            )
        lead.attached, lead.has_process = event.attached, event.joining is not None
        lead.attended = event.attended
        lead.conversation = ConversationState() if event.is_conversation else None
        if is_new:
            lifecycle.start(self, tree, lead, role, event.task, event.issue)
        else:
            tree.settings = event.settings
            run_branches.configure(
                self, lead, event.settings, event.description or event.task.text, event.issue
            )
            goals.configure(lead)
            run_branches.allow_new_attempts(lead)
            time_limits.restart(self, tree)
            inboxes.post(self, lead, event.task)
            lifecycle.resume(self, lead)
            lifecycle.set_role(self, lead, role)
            lead.started = self.now
        if event.joining is not None:
            self.processes += 1
            lead.pid, lead.started = event.joining.pid, event.joining.started
            lead.last_text, lead.denied = event.joining.last_text, event.joining.denied
            lead.edited = event.joining.edited
            lead.spend.merge(event.joining.spend)
            tree.spend.merge(spend := event.joining.spend)
            tree.worked = max(self.now - lead.started, 0.0)
            if spend.calls:
                spending.record(self, lead, spend.counted, priced=not spend.unpriced)
            self.move(lead, "running")

    def _resume(self, event: events.ResumeRequested) -> None:
        agent, message = event.agent, event.message
        if message is not None and message.id in agent.mail_ids:
            return  # the client retried
        lifecycle.check_resumable(agent, even_cancelled=message is None or agent.delivery is not None)
        run_branches.allow_new_attempts(agent)
        if event.settings is not None:
            agent.tree.settings = event.settings
            self.touch_tree(agent.tree)
            self.touch(agent)
        if event.allow:
            approvals.allow(self, agent.tree, event.allow)
        if not agent.tree.live and agent.lead.state != "interrupted":
            time_limits.restart(self, agent.tree)
        if message is not None:
            messaging.deliver(self, agent, message)
            if agent.conversation:
                self.publish(agent, stream.TurnSent(text=message.text))
        elif agent.is_workflow and not agent.live:
            workflows.ask_to_rerun(self, agent)
        if not agent.lead.live:
            agent.lead.attached = event.attached
        agent.lead.attended |= event.attended
        lifecycle.resume(self, agent)
        if event.role is not None:
            lifecycle.add_overrides(self, agent, event.role)

    def _record_usage(self, event: events.UsageRecorded) -> None:
        agent = event.agent
        for spend in (agent.spend, agent.tree.spend):
            spend.add(event.model, event.usage, event.cost)
        agent.last_charge = self.last_charges[event.model] = Charge(event.cost or 0.0, event.usage.tokens)
        spending.record(self, agent, agent.last_charge, priced=event.cost is not None)
        agent.needs_model &= event.purpose != "chat"
        agent.last_text, agent.interrupted_wait = event.last_text or agent.last_text, None
        self.touch(agent)
        self.touch_tree(agent.tree)
        counts = msgspec.structs.asdict(event.usage)
        self.publish(agent, stream.ModelUsage(event.purpose, event.model, **counts, cost_usd=event.cost))

    def _record_event(self, agent: Agent, event: stream.StreamEvent) -> None:
        if isinstance(event, stream.ToolCall):
            agent.open_tools[event.call], agent.needs_model = event.name, True
            reviews.call_started(agent, event)
            edits.call_started(agent, event)
            agent.spend.tool_calls += 1
            agent.tree.spend.tool_calls += 1
            self.touch_tree(agent.tree)
        elif isinstance(event, stream.ToolResult):
            agent.open_tools.pop(event.call, None)
            reviews.call_ended(self, agent, event)
            edits.call_ended(agent, event)
            if event.ok:  # only consecutive crashes count
                agent.crashes = 0
        elif isinstance(event, stream.RunStarted):
            event = reported_spending.start(self, agent, event)
        elif isinstance(event, stream.ModelUsage):
            event = reported_spending.record(self, agent, event)
        elif isinstance(event, stream.ModelSwitched):
            agent.fallback = f"{event.engine}/{event.model}" if event.fallback else None
        elif isinstance(event, stream.TurnContext):
            agent.context = ContextUse(event.tokens, event.size)
            if agent.conversation is None:  # other runs report it once, in their document
                return
        agent.tool = next(reversed(agent.open_tools.values()), None)
        self.touch(agent)
        self.publish(agent, event)

    def _collect(self) -> list[Effect]:
        for agent in self.changed_agents.values():
            self.save(agent)
            self._publish_state(agent)
        for tree in self.changed_trees.values():
            self.save(tree)
            is_closing = any(agent.tree is tree for agent in self.late_closes.values())
            if not (tree.live or tree.merges or is_closing) and tree.id in self.trees:
                del self.trees[tree.id]
                self.waiting_trees.pop(tree.id, None)
                self.effects.append(UnloadTree(tree))
        effects, self.effects = self.effects, []
        self.changed_agents.clear()
        self.changed_trees.clear()
        return effects

    def _publish_state(self, agent: Agent) -> None:
        """Publishes only the final state of an event, so an agent admitted at once never shows as queued."""
        if agent.live and (state := (agent.state, agent.waits_for)) != agent.published_state:
            if agent.published_state is not None or agent.state != "running":
                self.publish(agent, stream.AgentState(agent.state, agent.waits_for or msgspec.UNSET))
            agent.published_state = state
