"""Names what is configured for an agent, and has no effect because an outside program plays it."""

from collections.abc import Iterator

from raider_worker.runners.acp.context import Context

_HOOK_EVENTS = ("PreCompact", "PostCompact")
_PLUGIN_METHODS = (
    *("plugin_build_conversation", "plugin_before_llm_call", "plugin_after_llm_response"),
    *("plugin_before_compaction", "plugin_after_compaction"),
)


def unsupported(context: Context) -> Iterator[str]:
    """All of these act on model calls or commands, which the program makes by itself."""
    settings, limits = context.job.settings, context.job.settings.limits
    given = {
        "fallback_models": settings.fallback_models,
        "max_command_memory_mb": limits.max_command_memory_mb,
        "max_context_tokens": limits.max_context_tokens,
        "context_compress_threshold": limits.context_compress_threshold
        != type(limits)().context_compress_threshold,
    }
    yield from (name for name, is_set in given.items() if is_set)
    events = {hook.event for hook in (*settings.hooks, *context.job.role.hooks)}
    yield from (f"{event} hooks" for event in _HOOK_EVENTS if event in events)
    configured = {spec.name for spec in settings.plugins}
    for method in _PLUGIN_METHODS:
        for plugin in context.toolset.plugins.names_with(method):
            if plugin in configured:
                yield f"{method} of the plugin {plugin}"
