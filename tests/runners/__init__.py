"""Runs the real Claude Code, Codex, Gemini CLI and opencode under the Hall, against the loopback model."""
