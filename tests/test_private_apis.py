"""We use private parts of five libraries, so they are pinned to the versions that were checked.

To upgrade one, read its changes to the part named in CHECKED, change the version here and in pyproject.toml,
and run the test named beside it.
"""

import tomllib
from importlib.metadata import version

import pytest

from hall.surfaces.top.app import Top

CHECKED = {
    # Its module layout and `_custom_headers`: gateway/engines/test_connect.py. That its streams read from
    # `aiter_bytes`: gateway/engines/test_pacing.py
    "anthropic": "2.25.0",
    "openai": "3.76.1",  # the same
    "httpcore2": "2.18.4",  # a connection's `read`, which we replace: gateway/engines/test_pacing.py
    "textual": "8.2.8",  # `App._fatal_error`: below
    "typer": "0.30.1",  # `core.build_runtime_param`: hall/test_slim.py
}


@pytest.mark.parametrize("name", CHECKED)
def test_a_fresh_install_gets_the_version_that_was_checked(name, pytestconfig):
    project = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())["project"]
    assert f"{name}=={CHECKED[name]}" in project["dependencies"]
    assert version(name) == CHECKED[name]


@pytest.mark.parametrize("place", ["handler", "worker"])
async def test_a_crash_of_top_is_reported_without_local_variables(tmp_path, capsys, place):
    async def crash(key="sk-" + "secret"):
        raise ValueError("a bug")

    async def start(pilot):
        if place == "worker":
            app.run_worker(crash())
        else:
            app.call_later(crash)

    app = Top(tmp_path)
    await app.run_async(headless=True, auto_pilot=start)
    report = capsys.readouterr().err
    assert app.return_code == 1
    assert "in crash" in report and "ValueError: a bug" in report and "sk-secret" not in report
