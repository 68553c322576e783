"""Describes the permission policy to the model."""

from collections.abc import Collection, Iterable, Sequence

from raider_worker.permissions.rules import parse_rule, patterns_for
from raider_worker.protocol.policy import Policy, Rule
from raider_worker.protocol.tool_names import WRITE_TOOLS

MAX_RULE = 120  # characters; a longer rule is one whole command that was approved once
MAX_LIST = 1500

_EXAMPLES = " (ls, cat, grep, git status, git diff, date and the like)"
_PARTS = (
    "Each part of a command must be allowed. No pattern covers $(...), a redirect to a file or a variable "
    "such as PATH=."
)
_HEREDOC = " A commit message may come from a quoted heredoc."
_READ_ONLY = (
    "The user's checkout is read-only for you, and for subagents that have no worktree of their own: "
    "edits, and commands that change files or the repository there, are refused."
)
_PROTECTED = "Changing .git, or files that configure agents such as CLAUDE.md, always needs approval."


def describe_policy(
    policy: Policy, tools: Collection[str], *, isolated: bool, can_commit: bool = True
) -> list[str]:
    """Offers only what the agent can do, given its tools and the limits on them."""
    is_read_only = policy.read_only_checkout and not isolated
    has_shell, has_editor = "bash" in tools, any(name in tools for name in WRITE_TOOLS) and not is_read_only
    limits = [found for fence in policy.fences if (found := patterns_for("bash", fence.rules)) and all(found)]
    edits, runs = has_editor and policy.mode == "acceptEdits", has_shell and policy.mode != "plan"
    free = {
        "read and search the workspace": True,
        "run commands that only read in it" + _EXAMPLES * (not limits): has_shell,
        "edit the workspace's files": edits,
        "run mkdir, touch, cp, mv, rm, rmdir and sed on them": edits
        and runs
        and not (limits or policy.sandboxed),
        "run git add, commit, rm, mv and restore in your worktree": has_editor
        and runs
        and isolated
        and can_commit
        and not limits,
        f"run {'commands' if limits else 'any command'} in the sandbox": runs and policy.sandboxed,
    }
    mode = f"Without approval you may {'; '.join(text for text, holds in free.items() if holds)}. "
    allowed = [text for text in rule_texts(policy.allow) if _is_within(limits, text)]
    if policy.mode == "bypassPermissions":
        mode, allowed = "Calls need no approval, except as said below.", []
    elif policy.mode == "plan":
        mode += "Every edit and every other command is refused. "
        mode += "Investigate, then answer with a plan for the user to approve."
        allowed = [text for text in allowed if list_rules([text], ("web_fetch", "web_search"))]
    else:
        mode += f"Whatever else {'edits, ' * has_editor}runs code, merges or uses the network "
        mode += "needs an allow rule." if policy.mode == "dontAsk" else "needs an allow rule or approval."
    lists = [
        *(("Limited to these uses, even with a rule or approval", fence.rules) for fence in policy.fences),
        ("Allowed by rule", allowed),
        ("Needs approval by rule", rule_texts(policy.ask)),
        ("Denied by rule", rule_texts(policy.deny)),
    ]
    lines = [f"Permission mode: {policy.mode}. {mode}"]
    lines += [f"{title}: {shown}" for title, rules in lists if (shown := list_rules(rules, tools))]
    if policy.directories:
        lines.append(f"Also part of the workspace: {_join_within_limit(policy.directories)}")
    if runs and policy.mode != "bypassPermissions" and not policy.sandboxed:
        lines.append(_PARTS + _HEREDOC * (has_editor and can_commit))
    lines += [_PROTECTED] * (has_editor and policy.mode != "plan")
    return lines + [_READ_ONLY] * is_read_only


def describe_frozen(globs: Sequence[str]) -> str:
    named = _join_within_limit([text for text in globs if not text.startswith("!")])
    exceptions = _join_within_limit([text[1:] for text in globs if text.startswith("!")])
    return (
        f"Frozen by the user: {named}{f' (but not {exceptions})' * bool(exceptions)}. The Hall refuses work "
        "that has changed, added or removed a file there, by any means. Put new tests elsewhere."
    )


def rule_texts(rules: Sequence[Rule]) -> list[str]:
    """Last rule first, so that the rules given for this run survive when the list is cut."""
    return [rule.text for rule in reversed(rules)]


def list_rules(rules: Iterable[str], tools: Collection[str]) -> str:
    relevant = [text for text in dict.fromkeys(rules) if any(map(parse_rule(text).applies_to, tools))]
    return _join_within_limit(relevant)


def _is_within(limits: Iterable[Sequence[str]], rule: str) -> bool:
    """False for a rule about commands that one of the limits on bash refuses anyway."""
    own = "".join(patterns_for("bash", [rule])).partition("*")[0].rstrip(": ")
    prefixes = ([pattern.partition("*")[0].rstrip(": ") for pattern in limit] for limit in limits)
    return all(any(own in other or other in own for other in limit) for limit in prefixes)


def _join_within_limit(texts: Sequence[str]) -> str:
    shown, room = [], MAX_LIST
    for text in texts:
        if len(text) <= min(room, MAX_RULE) and text.isprintable():
            shown.append(text)
            room -= len(text) + 2
    rest = len(texts) - len(shown)
    return ", ".join([*shown, *[f"{rest} more that are not shown"] * bool(rest)])
