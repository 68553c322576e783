"""Finds a runner's profile."""

from raider_worker.runners.acp.profiles.base import Profile
from raider_worker.runners.acp.profiles.claude import Claude
from raider_worker.runners.acp.profiles.codex import Codex
from raider_worker.runners.acp.profiles.gemini import Gemini
from raider_worker.runners.acp.profiles.opencode import Opencode

PROFILES: dict[str, type[Profile]] = {
    "claude": Claude,
    "opencode": Opencode,
    "codex": Codex,
    "gemini": Gemini,
}


def profile_named(name: str) -> Profile:
    return PROFILES.get(name, Profile)()
