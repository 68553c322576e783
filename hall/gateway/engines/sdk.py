"""Imports a model SDK lazily, so that only its client, its stream and its errors are loaded.

A plain import builds thousands of pydantic models, which calls made with plain dicts never use. Skipping them
saves a cold start 1.2 s of CPU time and 43 MB with anthropic, and 0.4 s and 14 MB with openai. This depends
on the SDKs' internal layout, so their versions are pinned.
"""

import os
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from raider_worker.system.fast_imports import gc_paused
from raider_worker.system.lazy_packages import defer, defer_module

_ON_FIRST_CALL = ("finish_api_call_span",)  # for tracing, which is off; its module needs most of the types


@cache
@gc_paused()
def load_sdk(package: str) -> Any:
    """Returns the package. Both SDKs have the same structure, but share no types."""
    defer(package)
    defer(f"{package}.lib")
    defer(f"{package}.lib._tracing", _ON_FIRST_CALL)
    defer_module(f"{package}._error_classes", "make_status_error")  # it imports a type for each error code
    sdk = import_module(package)
    _defer_all(sdk, "types")
    import_module(f"{package}._client")  # now, while the garbage collector is paused
    return sdk


@cache
@gc_paused()
def load_cloud_clients(module: str) -> Any:
    """Anthropic's cloud clients name resources of the whole API, which would take twice as long to load."""
    if module.startswith("anthropic."):
        _defer_all(load_sdk("anthropic"), "resources")
    return import_module(module)


def _defer_all(sdk: Any, subpackage: str) -> None:
    top = Path(sdk.__path__[0])
    for folder, _, files in os.walk(top / subpackage):
        if "__init__.py" in files:
            defer(".".join(Path(folder).relative_to(top.parent).parts))
