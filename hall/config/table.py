"""The table of settings, and the flags of a run.

Config parsing, trust claims, `hall explain`, the command line, the Python API and the reference pages derive
from it. It holds only data, because `hall --help` imports it. Run `scripts/reference` after a change.
"""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Annotated, Any, TypedDict

from hall.config.columns import HOME_ONLY, SAFE, Flag, Setting, Trust

_Path = str | PathLike[str]
_SENDS = "sends your key and conversations to "
_CHAT_ONLY = "For Chat Completions only."

# fmt: off
SETTINGS = {
    "engine": Setting("engine", Trust("another engine", _SENDS + "the engine {}"),
        "The model API. Default: the first engine that has a key."),
    "api_key": Setting("key", SAFE, "Overrides the engine's variable. `${VAR}` is refused.",
        scope="endpoint"),
    "api_key_command": Setting("command", Trust("set", "runs for the API key: {}"),
        "A command that prints the API key. It runs once for a run, and for the lead's engine only.",
        scope="endpoint"),
    "headers": Setting("headers", Trust("set", "sets the header {} of model calls"),
        "Extra headers for model calls, merged by name.", adds_up=True, scope="endpoint"),
    "model": Setting("text", SAFE, "A model id, or a tier such as `sonnet`. Default: a cheap one.",
        scope="endpoint"),
    "model_ids": Setting("variables", Trust("set", "renames the model {}"),
        "The server's own name for each model id, such as a deployment or an ARN, merged by id.",
        adds_up=True, scope="endpoint"),
    "url": Setting("text",
        Trust("set", _SENDS + "{}", _SENDS + "the engine's own endpoint, in place of your url"),
        "The base URL. Default: the engine's.", scope="endpoint"),
    "api": Setting("text", SAFE, "`messages`, `responses` or `chat`. Default: the engine's.",
        scope="endpoint"),
    "temperature": Setting("number", SAFE, "The sampling temperature. Default: the server's. "
        "The Messages API gets it only with a custom `url`.", scope="engine", range=(0, 2)),
    "top_p": Setting("number", SAFE, "Samples from the likeliest tokens up to this total probability.",
        scope="engine", range=(0, 1)),
    "top_k": Setting("whole number", SAFE, "Samples from this many of the likeliest tokens. Not for the "
        "Responses API.", scope="engine", range=(-1, 10_000_000)),
    "min_p": Setting("number", SAFE, "Skips tokens below this share of the likeliest one's probability. "
        + _CHAT_ONLY, scope="engine", range=(0, 1)),
    "frequency_penalty": Setting("number", SAFE, "Penalizes a token each time it has appeared. " + _CHAT_ONLY,
        scope="engine", range=(-2, 2)),
    "presence_penalty": Setting("number", SAFE, "Penalizes a token once it has appeared. " + _CHAT_ONLY,
        scope="engine", range=(-2, 2)),
    "repetition_penalty": Setting("number", SAFE, "Penalizes repeated tokens by a factor. " + _CHAT_ONLY,
        scope="engine", range=(0, 10)),
    "response_size": Setting("whole number", SAFE, "The most tokens in one answer, thinking included. "
        "Default: the server's; with Messages, a Claude model's limit, or else 32,000.",
        scope="engine", range=(1, 10_000_000)),
    "seed": Setting("whole number", SAFE, "The sampling seed. " + _CHAT_ONLY,
        scope="engine", range=(-(2**63), 2**63 - 1)),
    "reasoning_effort": Setting("text", SAFE, "How hard the model thinks, such as `low`. Default: "
        "the server's.", scope="engine"),
    "stream_timeout": Setting("number", SAFE, "Seconds of silence after which a model call is cut off. "
        "Pings keep it alive for up to 20 times as long.", 300, scope="engine", range=(0.01, 86_400)),
    "price_input": Setting("number", SAFE, "Dollars per million input tokens, cached ones included. "
        "Default: the listed price.", scope="endpoint", range=(0, 1_000_000)),
    "price_output": Setting("number", SAFE, "Dollars per million output tokens. Default: the listed price.",
        scope="endpoint", range=(0, 1_000_000)),
    "rules_file": Setting("text", SAFE, "The YAML file of the script engine's answers.", scope="engine"),

    "allowed_models": Setting("list", Trust("added to yours", "allows the model {}"),
        "The only models that agents may use, as tiers, ids or starts of ids.", adds_up=True),
    "fallback_models": Setting("list", Trust("another engine", "sends your conversations to the model {}"),
        "Models that take over in order while an agent's own is unavailable: ids, tiers or `ENGINE/MODEL`."),
    "agent": Setting("text", Trust("set", "runs the agent {} as the lead"),
        "The lead's agent definition, unless `--agent` names one."),
    "runner": Setting("text", Trust("an outside runner", "hands the work to the outside agent {}"),
        "What plays an agent whose definition names nothing else: `raider` (the "
        "built-in loop), `claude`, `codex`, `gemini`, `opencode` or a name in `runners`.", "raider",
        kept="when set"),
    "runners": Setting("runners", Trust("set", "runs the outside agent {}"),
        "Outside programs that can play an agent, merged by name and key.", adds_up=True),
    "language": Setting("text", SAFE, "The language that the lead answers in."),
    "output_style": Setting("text", SAFE, "One of Claude Code's output styles, for the lead."),
    "commit_attribution": Setting("text", SAFE, "The text that ends the message of each commit that is made "
        "by or for an agent. Empty text forbids any credit.", field="commit_attribution"),
    "pr_attribution": Setting("text", SAFE, "Like `commit_attribution`, for pull request descriptions."),
    "env": Setting("variables", Trust("set", "sets the variable {}"),
        "Environment variables for model calls, commands, hooks and MCP servers, merged by name.",
        adds_up=True),

    "permissions.default_mode": Setting("mode", Trust("looser", "runs in the mode {}"),
        "Decides which tool calls need approval.", "acceptEdits", kept="always"),
    "allowed_commands": Setting("commands", SAFE, "The only commands that agents may run. "
        "A command must be on every layer's list.", adds_up=True, kept="always"),
    "strict": Setting("switch", SAFE, "Fails a run in which a tool call was refused, with the reason "
        "`denied`. Chats and editors are not affected.", False, kept="when set", field="strict"),
    "packs": Setting("list", SAFE, "Packs to use instead of the default ones. Detection still adds others.",
        kept="when set"),  # the lead's definition, which limits its tools, may come from one
    "detect": Setting("detection", SAFE, "Enables packs that match the workspace's files. "
        "Rules are merged by pack.", True),
    "sandbox": Setting("switch",
        Trust("turned on", "runs commands in the sandbox without asking", "switches your sandbox off"),
        "Confines shell commands to the workspace, and runs them without asking.", False, kept="when set"),
    "sandbox_network": Setting("switch", Trust("turned on", "gives sandboxed commands the network"),
        "Lets sandboxed commands use the machine's network.", False, kept="when off"),
    "sandbox_auto_allow": Setting("switch", Trust("turned on", "runs sandboxed commands without asking"),
        "Runs sandboxed commands without asking.", True, kept="when off"),
    "sandbox_deny_read": Setting("paths", SAFE, "Paths that sandboxed commands cannot read.",
        adds_up=True, kept="when set"),
    "sandbox_deny_write": Setting("paths", SAFE, "Paths that sandboxed commands cannot write.",
        adds_up=True, kept="when set"),
    "sandbox_allow_read": Setting("paths", Trust("set", "lets sandboxed commands read {}"),
        "Hidden paths, such as `~/.npmrc`, that sandboxed commands can read.", adds_up=True),
    "sandbox_allow_write": Setting("paths", Trust("set", "lets sandboxed commands write {}"),
        "Paths outside the workspace that sandboxed commands can write.", adds_up=True),
    "sandbox_deny_variables": Setting("list", SAFE, "Variables that sandboxed commands do not get.",
        adds_up=True, kept="when set"),
    "preferred_lib_target": Setting("path", Trust("not a plain folder", "installs libraries into {}"),
        "Where the language tools install libraries.", ".raider/lib"),
    "python": Setting("switch", SAFE, "Enables the Python tools. Default: set by packs.", kept="when off"),
    "perl": Setting("switch", SAFE, "Enables the Perl tools. Default: set by packs.", kept="when off"),
    "deliver": Setting("delivery",
        Trust("set", "delivers the agents' work without asking: {}", "switches your delivery off"),
        "Has the lead work on a branch, which the Hall then merges (`merge`), keeps for review (`hold`) or "
        "opens a pull request for (`pr`). With `none`, the lead works in your checkout.",
        kept="when set", field="deliver"),
    "forges": Setting("forges", Trust("set", "sends your token {}"),
        "Forges other than github.com and gitlab.com, merged by `url`.", adds_up=True),
    "merge_check": Setting("command",
        Trust("set", "runs before each merge: {}", "switches your merge check off"),
        "A command that must pass before a branch is merged.", "", kept="when set", field="merge_check"),
    "until": Setting("command", Trust("set", "runs when the lead has finished: {}", "switches your goal off"),
        "The goal: a command that must pass before a run completes.", "", kept="when set", field="until"),
    "protect": Setting("globs", SAFE, "Files that the agents' work may not change, add or remove.",
        adds_up=True, kept="when set", field="protect"),
    "worktree_setup": Setting("command", Trust("set", "runs in each new worktree: {}"),
        "A command that runs in each new worktree.", "", kept="when set", field="worktree_setup"),
    "worktree_setup_inputs": Setting("globs", SAFE, "The tracked files that `worktree_setup` reads. While "
        "they stay the same, a check reuses the setup of the check before.", adds_up=True,
        field="worktree_setup_inputs"),
    "skills": Setting("sources", Trust("outside", "gives agents the contents of {}"),
        "More folders of skills, and files to include in the system prompt.", adds_up=True),
    "instruction_excludes": Setting("paths", SAFE, "Globs for the absolute paths of instruction files that "
        "are not read. A project's need trust to leave out a file of yours.", adds_up=True),
    "auto_memory": Setting("switch", SAFE, "Gives agents Claude Code's auto memory to read.", True),
    "auto_memory_directory": Setting("path", Trust("set", "gives agents the contents of {}"),
        "The folder of that memory. Default: Claude Code's for the repository."),
    "plugins": Setting("plugins", Trust("set", "runs the plugin {}"),
        "Plugins to load. A later layer's options replace earlier ones.", adds_up=True, kept="when set"),
    "no_detect": Setting("list", SAFE, "Packs that are never detected.", adds_up=True),
    "mcp": Setting("servers", Trust("set", "starts the server {}"),
        "MCP servers whose tools agents get, merged by name.", adds_up=True),
    "hooks": Setting("hooks", Trust("set", "runs at {}"),
        "Commands that run at events such as a tool call.", adds_up=True, field="hooks"),
    "web_private_hosts": Setting("list", Trust("set", "lets web_fetch reach the private host {}"),
        "Hosts that web_fetch may reach at a private address; `*` is any.",
        adds_up=True, field="private_hosts"),
    "notify": Setting("secret urls",
        Trust("set", "sends tasks and answers to {}", "switches your notifications off"),
        "Who is told of an end, a failure, a question and a cap reached.", ()),
    "permissions.allow": Setting("rules", Trust("set", "allows {}"),
        "Tool calls that run without asking.", adds_up=True),
    "permissions.ask": Setting("rules", SAFE, "Tool calls that need approval.",
        adds_up=True, kept="when set"),
    "permissions.deny": Setting("rules", SAFE, "Tool calls that are refused.", adds_up=True, kept="when set"),
    "permissions.additional_directories": Setting("paths", Trust("set", "lets agents write {}"),
        "Folders outside the workspace that agents may write.", adds_up=True),
    "project_tools": Setting("selectors", HOME_ONLY, "Tools that only some workspaces get.", {}),
    "providers": Setting("aliases", HOME_ONLY, "Aliases for `--provider`."),

    # A limit's type, range and default are those of its field in `Limits`, which the store holds.
    "max_concurrent_agents": Setting("limit", SAFE, "Subagents of a tree that run at once, not counting "
        "those that wait for others. The rest queue.", kept="always"),
    "max_agent_depth": Setting("limit", SAFE, "An agent this far below the lead cannot start subagents.",
        kept="always"),
    "max_agents": Setting("limit", SAFE, "Subagents and `hall_spawn` missions that a tree may ever start.",
        kept="always"),
    "max_iterations": Setting("limit", SAFE, "Model calls in one run. `maxTurns` can lower it for an agent.",
        kept="always"),
    "max_repeats": Setting("limit", SAFE, "Times in a row that an agent may make the same calls with the "
        "same results. It is warned halfway. 0 allows any number.", kept="always"),
    "max_command_memory_mb": Setting("limit", SAFE, "Megabytes that one command may use, with all that it "
        "starts. Default: half of the memory. 0 never ends a command for its memory.", kept="always"),
    "max_wake_chain": Setting("limit", SAFE, "Times in a row that agents may wake each other with messages.",
        kept="always"),
    "max_merge_retries": Setting("limit", SAFE, "How often a branch may be sent back to its author for a "
        "conflict or a failed check. Then the merge fails, and the branch is kept.", kept="always"),
    "max_merge_batch": Setting("limit", SAFE, "The most waiting branches that share one `merge_check`. With "
        "1, each branch is checked alone.", kept="always"),
    "max_attempts": Setting("limit", SAFE, "How often the goal is checked for one task. Then the run fails "
        "with the reason `goal_unmet`, and its work is kept.", kept="always"),
    "merge_timeout": Setting("limit", SAFE, "Seconds allowed for `merge_check`, for `until`, for "
        "`worktree_setup` and for each git hook.", kept="always"),
    "max_retries": Setting("limit", SAFE, "Retries of one model call in an attached run. Default: depends "
        "on the error. With 0, a detached tree does not wait out an outage either.", kept="always"),
    "outage_probe_seconds": Setting("limit", SAFE, "The most seconds between two probes of a model that is "
        "unavailable, unless the provider names a time.", kept="always"),
    "budget_usd": Setting("limit", SAFE, "The most dollars that a tree may spend. In a slot, a scheduled job "
        "or a Telegram chat, it applies to each mission.", kept="always"),
    "budget_tokens": Setting("limit", SAFE, "Like `budget_usd`, in tokens.", kept="always"),
    "timeout": Setting("limit", SAFE, "Seconds that a tree may work. It then fails with the reason "
        "`timeout`, and its work is kept.", kept="always"),
    "max_context_tokens": Setting("limit", SAFE, "The most tokens in a conversation. Default: the model's "
        "window (40,000 if unknown), capped at 200,000 and at the size where prices rise.", kept="always"),
    "context_compress_threshold": Setting("limit", SAFE,
        "The share of `max_context_tokens` at which compaction starts.", kept="always"),
}


class RunFlags(TypedDict, total=False):
    """The flags of `hall run`, as keywords."""

    root: _Path
    engine: Annotated[str | None, Flag("--engine -e", "NAME",
        "Model API, such as anthropic or openai. Default: the first with a key.", sets="engine")]
    model: Annotated[str | None, Flag("--model -m", "ID",
        "The model. Default: a cheap one of the engine.", sets="model")]
    runner: Annotated[str | None, Flag("--runner", "NAME",
        "Have an outside agent do the work: claude, codex, gemini or opencode.", sets="runner")]
    api_key: Annotated[str | None, Flag("--api-key -k", "KEY",
        "API key. Default: from the environment.", sets="api_key")]
    options: Annotated[Mapping[str, _Path | float | bool | list[str]], Flag("--option -o", "KEY=VALUE",
        "Override a config setting.")]
    provider: Annotated[str | None, Flag("--provider", "HOST",
        "Use the engine and model that this host (or alias) publishes.")]
    provider_endpoint: Annotated[str | None, Flag("--provider-endpoint", "ID",
        "Which of the --provider's endpoints to use.")]
    allow_internal: Annotated[bool, Flag("--allow-internal", None, "Let --provider have a private address.")]
    agent: Annotated[str | None, Flag("--agent", "NAME",
        "Agent definition to run; `hall doctor` lists them.")]
    mission: Annotated[str | None, Flag("--mission -M", "TEXT",
        "Use TEXT instead of the workspace's instructions file.")]
    bare: Annotated[bool, Flag("--bare", None,
        "Skip the instructions file, skills, and packs not named with --pack.")]
    packs: Annotated[Iterable[str], Flag("--pack", "NAME",
        "Use this pack (a bundle of agents and skills), not the configured ones.", sets="packs")]
    no_packs: Annotated[Iterable[str], Flag("--no-pack", "NAME", "Disable a pack.")]
    detect: Annotated[bool | None, Flag("--detect/--no-detect", None,
        "Enable packs that match the workspace's files.", sets="detect")]
    skills: Annotated[Iterable[_Path], Flag("--skills", "DIR", "Also load skills from DIR.", sets="skills")]
    claude: Annotated[bool, Flag("--claude", None,
        "Put the skills of .claude/skills ahead of all others.", sets="skills")]
    openai: Annotated[bool, Flag("--codex --openai", None,
        "Include AGENTS.md, even beside other instructions.", sets="skills")]
    python: Annotated[bool, Flag("--python", None, "Enable the Python tools.", sets="python")]
    perl: Annotated[bool, Flag("--perl", None, "Enable the Perl tools.", sets="perl")]
    permission_mode: Annotated[str | None, Flag("--permission-mode", "MODE",
        "What needs approval: plan, dontAsk, default, acceptEdits (the default) or bypassPermissions.",
        sets="permissions.default_mode")]
    allow: Annotated[Iterable[str], Flag("--allow", "RULE",
        "Allow tool calls without asking, such as 'Bash(pytest:*)'.", sets="permissions.allow")]
    sandbox: Annotated[bool, Flag("--sandbox", None,
        "Confine shell commands to the workspace, and run them without asking.", sets="sandbox")]
    strict: Annotated[bool, Flag("--strict", None, "Fail the run if a tool call was refused.", sets="strict")]
    budget: Annotated[float | None, Flag("--budget", "USD",
        "The most dollars that the whole tree may spend.", sets="budget_usd")]
    deliver: Annotated[str | None, Flag("--deliver", "MODE",
        "Work on a branch, then merge it, hold it for review or open a pull request: merge, hold or pr.",
        sets="deliver")]
    until: Annotated[str | None, Flag("--until", "COMMAND",
        "Keep working until COMMAND passes. The Hall runs it, and sends failures back.", sets="until")]
    protect: Annotated[Iterable[str], Flag("--protect", "GLOB",
        "Refuse work that changes, adds or removes a matching file, such as 'tests/**'.", sets="protect")]
    best_of: Annotated[int | None, Flag("--best-of", "N",
        "Make N attempts at once, and deliver the best that passes. --model may list several models.")]
    schema: Annotated[_Path | Mapping[str, Any] | type[Any] | None, Flag("--json-schema", "FILE|JSON",
        "Answer with JSON that fits this JSON Schema.")]
    issue: Annotated[str | None, Flag("--issue", "N|URL",
        "Work on this issue of the repository's forge. A prompt adds to it.")]
    session: Annotated[str | None, Flag("--session", "ID", "Continue this saved session.")]
    continue_last: Annotated[bool, Flag("--continue", None, "Continue the most recent session.")]
    no_session: Annotated[bool, Flag("--no-session", None, "Do not save the conversation.")]
# fmt: on


_HINTS = {keyword: hint for keyword, hint in RunFlags.__annotations__.items() if keyword != "root"}
FLAGS: dict[str, Flag] = {keyword: hint.__metadata__[0] for keyword, hint in _HINTS.items()}
FLAG_TYPES = {keyword: hint.__origin__ for keyword, hint in _HINTS.items()}
ENGINE_KEYS = [key for key, setting in SETTINGS.items() if setting.scope != "run"]
ENDPOINT_KEYS = [key for key, setting in SETTINGS.items() if setting.scope == "endpoint"]
_NEVER_STORED = ("api_key", "api_key_command", "headers")
ENGINE_OPTIONS = [key for key in ENGINE_KEYS if key not in (*_NEVER_STORED, "model_ids")]
