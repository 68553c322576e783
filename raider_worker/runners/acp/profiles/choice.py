"""Finds a runner's profile."""

from raider_worker.runners.acp.profiles.base import Profile

PROFILES: dict[str, type[Profile]] = {}


def profile_named(name: str) -> Profile:
    return PROFILES.get(name, Profile)()
