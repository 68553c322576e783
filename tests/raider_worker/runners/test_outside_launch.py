"""A project's virtual environment serves a program's commands, but must not replace its own parts."""

from types import SimpleNamespace

import pytest

from raider_worker.runners.acp.environment import program_environment
from raider_worker.runners.acp.launch import Launch
from tests.support.git import write_files


@pytest.mark.parametrize("name", ["pytest", "node", "adapter", "interpreter", "getconf"])
def test_a_venv_is_activated_only_if_the_program_would_run_nothing_of_it(tmp_path, name):
    scripts = ["bin/adapter", ".venv/bin/python", ".venv/bin/python3", f".venv/bin/{name}"]
    write_files(tmp_path, dict.fromkeys([*scripts, ".venv/pyvenv.cfg"], "#!/usr/bin/env -S interpreter -x\n"))
    for script in scripts:
        (tmp_path / script).chmod(0o755)
    warnings, job = [], SimpleNamespace(runner_env={})
    context = SimpleNamespace(job=job, root=tmp_path, title="It", warn=warnings.append)
    launch = Launch(command=["adapter"], environment={"PATH": str(tmp_path / "bin")}, directory=tmp_path)
    variables = program_environment(context, launch)
    is_active = name == "pytest"
    assert (".venv" in variables["PATH"], "VIRTUAL_ENV" in variables, not warnings) == (is_active,) * 3
