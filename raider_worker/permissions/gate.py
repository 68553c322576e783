"""The gate that every tool call passes: it allows the call, asks the user, or denies it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import anyio
from msgspec.structs import replace

from raider_worker.permissions.decision import HARMLESS, decide_permission
from raider_worker.permissions.frozen_writes import FrozenWrites
from raider_worker.permissions.hidden_files import hidden_file_filter, may_hide_below
from raider_worker.permissions.policy_summary import list_rules, rule_texts
from raider_worker.permissions.rules import is_valid_rule
from raider_worker.permissions.subjects import string_argument
from raider_worker.protocol.approvals import Reply, Request, request_for
from raider_worker.protocol.policy import Action, Fence, Opinion, Policy, Rule, Verdict, strictest
from raider_worker.protocol.role import Role
from raider_worker.protocol.tool_calls import Call, ToolError
from raider_worker.protocol.tool_names import WRITE_TOOLS
from raider_worker.protocol.worktree import Worktree
from raider_worker.transport.link import Link

_FORBIDDEN = "Do not try to get the same effect in another way. Do what you can without it, and report this."
_OTHER_WAYS = "Any way that is allowed is fine. If none will do, continue without it, and report this."
ANSWER_WITH_PLAN = "Finish investigating, then answer with your plan as text, for the user to approve."
_ADVICE = {
    "worktree": "",  # its reason says what to do
    "hook": "Do as that says, and do not work around it.",
    "protected": "Leave that file unchanged. Do the rest, and report this.",
    "frozen": "No work is accepted if such a file differs, however it was changed. Make the work pass "
    "without changing it, and report it if you think that the file is wrong.",
    "rule": _FORBIDDEN,
}


class Denied(ToolError):
    def __init__(self, fact: str, advice: str, *, unanswered: bool = False) -> None:
        super().__init__(f"{fact} {advice}".rstrip())
        self.fact = fact  # without the advice for the model
        self.unanswered = unanswered  # it lacked only an approval, and nobody could be asked


def with_allowed(policy: Policy, rules: Iterable[Rule]) -> Policy:
    """Adds a skill's `allowed-tools`, which nothing has checked yet."""
    added = [rule for rule in rules if is_valid_rule(rule.text) and not policy.managed_only]
    return replace(policy, allow=tuple(dict.fromkeys((*policy.allow, *added)))) if added else policy


def policy_of(role: Role, tree: Policy) -> Policy:
    source = f"the definition of {role.agent} or of an agent above it"
    return replace(
        with_allowed(tree, role.allow),
        mode=strictest(tree.mode, role.mode),
        deny=(*tree.deny, *(Rule(text, source) for text in role.tools.denied_patterns)),
        fences=(*tree.fences, *(Fence(rules, source) for rules in role.tools.fences)),
        may_edit=any(role.tools.allows(name) and role.tools.is_inherited(name) for name in WRITE_TOOLS),
        read_only_checkout=role.read_only_checkout,
    )


class Gate:
    PARKED: ClassVar[tuple[str, ...]] = ("policy", "is_attended", "_grants", "_asked")

    def __init__(
        self,
        root: Path,
        policy: Policy,
        link: Link,
        readable: Callable[[], Sequence[Path]],
        worktree: Worktree | None = None,
        *,
        attended: bool = False,
        grants: list[str] | None = None,
    ) -> None:
        """`grants` are the rules that the user has approved for the tree. New approvals are appended."""
        self.policy = policy
        self.is_attended = attended and policy.mode != "dontAsk"
        # Hooks may answer for the user.
        self.before_asking: Callable[[Action], Awaitable[Opinion | None]] | None = None
        self.frozen: FrozenWrites | None = None
        self._grants = [] if grants is None else grants
        self._asked: dict[str, Verdict] = {}  # by the label of a call that waits for its answer
        self._hidden: tuple[Policy, Callable[[str], bool]] | None = None
        self._root = root
        self._worktree = worktree
        self._link = link
        self._readable = readable
        self._request_lock = anyio.Lock()  # an agent has one request open at a time

    def allow(self, rules: Sequence[str], source: str) -> None:
        """Adds allow rules for the rest of the run."""
        self.policy = with_allowed(self.policy, (Rule(text, source) for text in rules))

    def deny(self, rules: Sequence[str], source: str) -> None:
        """Adds deny rules for the rest of the run. A malformed pattern denies its whole tool."""
        texts = (text if is_valid_rule(text) else text.partition("(")[0] for text in rules)
        added = (Rule(text, source) for text in texts if is_valid_rule(text))
        self.policy = replace(self.policy, deny=tuple(dict.fromkeys((*self.policy.deny, *added))))

    def hides(self, path: str) -> bool:
        """Whether searches leave this absolute path out, under the rules as they are now."""
        if self._hidden is None or self._hidden[0] is not self.policy:
            self._hidden = self.policy, hidden_file_filter(self.policy, self._root, self._worktree)
        return self._hidden[1](path)

    def may_hide_below(self, folder: str) -> bool:
        return may_hide_below(folder, self.policy, self._root, self._worktree)

    def with_grants(self) -> Policy:
        granted = (Rule(text, "an approval") for text in self._grants)
        return replace(self.policy, allow=(*self.policy.allow, *granted))

    async def require(
        self,
        tool: str,
        arguments: dict[str, Any],
        call: Call,
        effects: tuple[str, ...] = ("code",),
        *,
        source: str = "built in",
        opinion: Opinion | None = None,
        allowed: Sequence[str] = (),
        on_ask: Callable[[], None] = lambda: None,
    ) -> None:
        """Raises ToolError unless the call is allowed or approved. `allowed` are rules for this call only."""
        policy = with_allowed(self.policy, (Rule(text, "its skill") for text in allowed))
        action = Action(tool, arguments, effects)
        decide = partial(
            decide_permission, root=self._root, opinion=opinion, worktree=self._worktree, frozen=self.frozen
        )
        asked = self._asked.get(call.label) if call.was_parked else None
        verdict = asked or decide(policy, action)
        if verdict.decision != "allow" and tool == "bash":  # only now is it worth loading the catalogue
            decide = partial(decide, readable=self._readable())
            verdict = asked or decide(policy, action)
        if not asked:  # or the user's answer is due, whatever has changed since
            if (to_send := await self._verdict_to_send(verdict, policy, action, decide)) is None:
                return
            verdict = self._asked[call.label] = to_send
            if verdict.decision == "ask":
                on_ask()
        try:
            reply = await self.consult(request_for(action, verdict, call.label, source, self.policy.mode))
        finally:
            self._asked.pop(call.label, None)
        if reply.answer in ("tree", "always"):
            self._grants += [text for text in verdict.suggested if text not in self._grants]
        if reply.answer not in ("no", "nobody"):
            return

        def is_allowed(command: str) -> bool:
            other = replace(action, arguments={**arguments, "command": command})
            return decide(self.with_grants(), other).decision == "allow"

        fact = f"Permission to use {tool} was denied: {_denial_reason(verdict, reply)}"
        unanswered = reply.answer == "nobody" or (verdict.decision, verdict.by) == ("deny", "mode")
        raise Denied(fact, self._advice(action, verdict, reply, is_allowed), unanswered=unanswered)

    async def _verdict_to_send(
        self, verdict: Verdict, policy: Policy, action: Action, decide: Callable[..., Verdict]
    ) -> Verdict | None:
        """None if the call is allowed without the Hall."""
        if self.frozen and verdict.decision != "deny" and verdict.reason != HARMLESS:
            self.frozen.before_call(action)
        if verdict.decision == "allow":
            return None
        granted = decide(self.with_grants(), action) if self._grants else verdict
        if granted.decision == "allow":
            # It still goes to the Hall, which records the approval and asks nobody.
            used = [text for text in self._grants if not granted.rule or text == granted.rule.text]
            return replace(verdict, suggested=tuple(used))
        if verdict.decision == "ask" and self.before_asking and (answer := await self.before_asking(action)):
            verdict = decide(policy, action, opinion=answer)
        return None if verdict.decision == "allow" else verdict

    async def record_out_of_bounds(self, tool: str, arguments: dict[str, Any], call: Call, why: str) -> None:
        """Tells the Hall of a call that passed the gate, and whose path the tool then refused."""
        action, verdict = Action(tool, arguments, ()), Verdict("deny", "workspace", why.removesuffix("."))
        await self.consult(request_for(action, verdict, call.label, "built in", self.policy.mode))

    async def consult(self, request: Request) -> Reply:
        async with self._request_lock:
            reply = await self._link.consult(request)
        self.is_attended &= reply.answer != "nobody"
        return reply

    def _advice(
        self, action: Action, verdict: Verdict, reply: Reply, is_allowed: Callable[[str], bool]
    ) -> str:
        """Workarounds are forbidden only if the user or a rule denied the call."""
        if verdict.decision == "ask" and reply.answer == "no":
            return "" if reply.text else _FORBIDDEN
        if verdict.instead or verdict.by in _ADVICE:
            return verdict.instead or _ADVICE[verdict.by]
        policy, sentences = self.with_grants(), []
        allowed = rule_texts(policy.allow) * (policy.mode != "plan")
        if action.tool == "bash":
            from raider_worker.permissions.denial_advice import advise  # many workers never need the parser

            rules = [*allowed, *(text for fence in policy.fences for text in fence.rules)]
            sentences = advise(string_argument(action.arguments, "command"), rules, is_allowed)
        if verdict.by == "mode" and (listed := list_rules(allowed, [action.tool])):
            sentences.append(f"Allowed by rule: {listed}.")
        return " ".join([*sentences, ANSWER_WITH_PLAN if policy.mode == "plan" else _OTHER_WAYS])


def _denial_reason(verdict: Verdict, reply: Reply) -> str:
    if verdict.by == "worktree":  # it may end in a path
        return verdict.reason
    reason = verdict.reason.rstrip(".")
    if verdict.decision == "deny":
        return f"{reason}."
    if reply.answer == "no":
        return f"the user said no: {reply.text}" if reply.text else "the user said no."
    hint = f" The user can allow it with: {', '.join(verdict.suggested)}." if verdict.suggested else ""
    return f"it needs approval because {reason}, and nobody is there to ask.{hint}"
