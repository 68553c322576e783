"""Lets a part of an SDK be imported without its package's `__init__`, which would import all of it."""

import re
import sys
from collections.abc import Collection
from functools import cache
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from pathlib import Path
from typing import Any

_IMPORT = re.compile(r"^from \.(\w+) import (\([^)]*\)|.*)", re.MULTILINE)
_EXPORT = re.compile(r"(?<!as )\b(\w+)(?: as \1)?\b(?! as)")  # not a renamed one


def defer(name: str, on_first_call: Collection[str] = ()) -> None:
    """Installs a lazy package: a re-exported name loads its own module, any other runs `__init__`.

    The functions in `on_first_call` are loaded only when they are called.
    """
    if name in sys.modules or (spec := find_spec(name)) is None or (loader := spec.loader) is None:
        return
    package = sys.modules[name] = module_from_spec(spec)

    @cache
    def exports() -> dict[str, str]:
        lines = _IMPORT.findall(Path(str(spec.origin)).read_text("utf-8"))
        return {export: module for module, names in lines for export in _EXPORT.findall(names)}

    def find(attribute: str) -> Any:
        if find_spec(f"{name}.{attribute}"):
            return import_module(f"{name}.{attribute}")
        if module := exports().get(attribute):

            def load() -> Any:
                return getattr(import_module(f"{name}.{module}"), attribute)

            if attribute in on_first_call:
                return lambda *args, **kwargs: load()(*args, **kwargs)
            return vars(package).setdefault(attribute, load())
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = find


def defer_module(name: str, function: str) -> None:
    """Installs a module of which only `function` is imported. The module runs when that is first called."""
    if name in sys.modules or (spec := find_spec(name)) is None or (loader := spec.loader) is None:
        return
    module = sys.modules[name] = module_from_spec(spec)

    def call(*args: Any, **kwargs: Any) -> Any:
        if getattr(module, function) is call:
            loader.exec_module(module)
        return getattr(module, function)(*args, **kwargs)

    setattr(module, function, call)
