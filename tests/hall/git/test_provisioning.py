"""Commands in a worktree run the worktree's code. The installs are written as each installer writes them."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from hall.git.provisioning.provision import provision
from hall.git.repository import Repository
from hall.git.user_commands import CommandError, run_command
from hall.git.worktree import scratch_at
from hall.protocol.git_jobs import Commands
from raider_worker.protocol.errors import RaiderError
from raider_worker.protocol.settings import Sandbox
from tests.support.git import commit_files, git, write_files
from tests.support.programs import need, need_bwrap

SITE = f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
IGNORED = ".venv\nnode_modules\n_version.py\n*.so\n*_pb2.py\n.env\n*settings.py\ndist\ngo.work\n.pnp.cjs\n"
FINDER = """\
import sys
from importlib.util import spec_from_file_location
MAPPING = {{'app': {!r}}}
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, MAPPING[name] + '/__init__.py') if name in MAPPING else None
def install():
    sys.meta_path.append(Finder)
"""
SHOW = "import app, dependency; print(app.VALUE)"


@pytest.fixture
def project(root):
    commit_files(
        root, {".gitignore": IGNORED, "pyproject.toml": "", "src/app/__init__.py": "VALUE = 'old'\n"}
    )
    return root


def install(prefix, project, kind="path"):
    """Makes an environment with the project, a dependency, and the script `app`."""
    venv.create(prefix, symlinks=True)
    source, tree = project / "src", project / "dist/__editable__.app-1-py3-none-any"
    files = {
        "path": {"app.pth": str(source)},
        "relative": {"app.pth": os.path.relpath(source, prefix / SITE)},
        "finder": {
            "__editable__.app.pth": "import __editable___app_finder as f; f.install()",
            "__editable___app_finder.py": FINDER.format(str(source / "app")),
        },
        "strict": {"__editable__.app.pth": str(tree)},
        "symlink": {},
        "copy": {"app/__init__.py": "VALUE = 'installed'"},
        "build": {"app/__init__.py": "VALUE = 'installed'", "app/fast.so": ""},
    }[kind]
    origin = {"url": project.as_uri(), "dir_info": {"editable": kind not in ("copy", "build")}}
    files["app-1.dist-info/direct_url.json"] = json.dumps(origin)
    files["app-1.dist-info/RECORD"] = "".join(f"{name},,\n" for name in files)
    write_files(prefix / SITE, {**files, "dependency.py": ""})
    if kind in ("strict", "symlink"):
        (folder := tree if kind == "strict" else prefix / SITE).mkdir(parents=True, exist_ok=True)
        (folder / "app").symlink_to(source / "app")
    script = f"#!/bin/sh\n'''exec' '{prefix}/bin/python' \"$0\" \"$@\"\n' '''\n{SHOW}\n"
    write_files(prefix, {"bin/app": script})
    (prefix / "bin/app").chmod(0o755)
    return prefix


def change(jobs, **fields):
    return jobs.open(files={"src/app/__init__.py": "VALUE = 'new'\n"}, **fields)


def check(root, command, files, **fields):
    """Runs it as the merge check of a commit with these files."""
    git(root, "checkout", "-q", "--detach")
    commit = commit_files(root, files)
    git(root, "checkout", "-q", "main")
    with scratch_at(Repository(root), commit) as scratch:
        provision(scratch, commands := Commands(**fields))
        run_command("the check", command, scratch, commands)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc"}


@pytest.mark.parametrize("kind", ["path", "relative", "finder", "strict", "symlink", "copy"])
def test_each_kind_of_install_leads_to_the_worktree(jobs, project, kind):
    install(project / ".venv", project, kind)
    change(jobs)
    # With -E, the environment is right by itself.
    assert jobs.shell(f"app; .venv/bin/app; .venv/bin/python -Ec '{SHOW}'").split() == ["new"] * 3
    assert jobs.close().files == ["src/app/__init__.py"]


@pytest.mark.parametrize("kind", ["path", "finder"])
def test_the_users_own_interpreter_runs_the_worktrees_code_too(jobs, project, monkeypatch, kind):
    install(project / ".venv", project, kind)
    write_files(project.parent, {"own/sitecustomize.py": "print('own')"})
    monkeypatch.setenv("PYTHONPATH", str(project.parent / "own"))
    change(jobs)
    assert jobs.shell(f"'{project}/.venv/bin/app'").split() == ["own", "new"]


@pytest.mark.parametrize("where", ["activated", "outside", "on PATH", "unignored", "poetry", "pipenv"])
def test_the_environment_is_found_wherever_it_is(jobs, project, monkeypatch, where):
    home = Path.home()
    digest = base64.urlsafe_b64encode(hashlib.sha256(bytes(project)).digest()).decode()[:8]
    prefix = {
        "activated": project / ".venv",
        "unignored": project / "venv",
        "poetry": home / f"envs/app-{digest}-py3.11",
        "pipenv": home / ".local/share/virtualenvs/app-x",
    }.get(where, home / "env")
    commit_files(project, {"Pipfile": "", "poetry.toml": '[virtualenvs]\npath = "~/envs"\n'})
    before = contents(install(prefix, project) / SITE)
    if where == "pipenv":
        (prefix / ".project").write_text(str(project))
    if where in ("activated", "outside"):
        monkeypatch.setenv("VIRTUAL_ENV", str(prefix))
    if where in ("activated", "outside", "on PATH"):
        monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
    folder = change(jobs)
    value, site, active = jobs.shell(
        "app; python -c 'import sysconfig; print(sysconfig.get_path(\"purelib\"))'; echo $VIRTUAL_ENV"
    ).splitlines()
    assert (value, site) == ("new", f"{active}/{SITE}")
    assert Path(active).parent == folder  # so that is where installers write
    jobs.shell('for file in "$VIRTUAL_ENV"/lib/*/*/*.pth; do echo > "$file"; done; git add -A')
    assert contents(prefix / SITE) == before
    assert jobs.close().files == ["src/app/__init__.py"]


def test_a_python_without_an_environment_gets_one(jobs, project, monkeypatch):
    (programs := Path.home() / "bin").mkdir()
    (programs / "python3").symlink_to(os.path.realpath(sys.executable))
    monkeypatch.setenv("PATH", f"{programs}:{os.environ['PATH']}")
    site = subprocess.run(["python3", "-m", "site", "--user-site"], capture_output=True, text=True).stdout
    write_files(Path(site.strip()), {"app.pth": str(project / "src"), "dependency.py": ""})
    folder = change(jobs)
    assert (
        jobs.shell(f"python3 -Ec '{SHOW}; import sys; print(sys.prefix)'") == f"new\n{folder}/.raider-env\n"
    )


def test_each_project_of_a_monorepo_has_its_own(jobs, root):
    for name in "ab":
        commit_files(root, {f"{name}/pyproject.toml": "", f"{name}/src/app/__init__.py": "VALUE = 'old'"})
        install(root / name / ".venv", root / name)
    jobs.open(files={f"{name}/src/app/__init__.py": f"VALUE = '{name}'" for name in "ab"})
    assert jobs.shell('a/.venv/bin/app; b/.venv/bin/app; echo "$VIRTUAL_ENV"') == "a\nb\n\n"


@pytest.mark.parametrize(
    "setup",
    [
        "true",
        'ln -s "$RAIDER_WORKSPACE/.venv" .venv',
        'cp -R "$RAIDER_WORKSPACE/.venv" .',
        f"python -m venv --without-pip .venv; echo $PWD/src > .venv/{SITE}/a.pth; "
        f"touch .venv/{SITE}/dependency.py",
    ],
)
def test_a_setup_command_and_included_files_still_work(jobs, project, setup):
    install(project / ".venv", project)
    write_files(project, {".worktreeinclude": ".venv/\n.env\n", ".env": ""})
    change(jobs, setup=f"test ! -e .venv && {setup}")
    assert jobs.shell(f"test -f .env; python -Ec '{SHOW}'; .venv/bin/python -Ec '{SHOW}'") == "new\nnew\n"
    closed = jobs.close()
    assert (closed.files, closed.saved) == (["src/app/__init__.py"], "")


@pytest.mark.parametrize("sandbox", [None, Sandbox()])
def test_a_correct_branch_merges_and_a_broken_one_does_not(jobs, project, sandbox):
    if sandbox:
        need_bwrap()
    install(project / ".venv", project)
    change(jobs)
    assert jobs.merge(check="app | grep old", sandbox=sandbox).status == "check_failed"
    assert jobs.merge(check="app | grep new", sandbox=sandbox).status == "merged"


def test_generated_files_are_copied_and_other_ignored_ones_are_not(jobs, project):
    commit_files(project, {"pyproject.toml": 'version_file = "src/app/v_settings.py"'})
    generated = [
        "src/app/_version.py",
        "src/app/v_settings.py",
        "src/app/fast.so",
        "src/app/a_pb2.py",
        "go.work",
    ]
    others = [".env", "src/app/local_settings.py", "dist/app_pb2.py"]
    write_files(project, dict.fromkeys(generated + others, "# Generated by a tool\n"))
    write_files(project, {"src/app/b_pb2.py": "# Generated by a tool\nAPI_KEY = 'a-real-secret'"})
    (project / "src/_version.py").symlink_to(project / ".env")
    others += ["src/app/b_pb2.py", "src/_version.py"]
    folder = jobs.open()
    assert [name for name in generated + others if (folder / name).exists()] == generated
    closed = jobs.close()
    assert (closed.removed, closed.saved) == (True, "")


@pytest.mark.parametrize(
    ("present", "changed", "renewal"),
    [
        ("src/app/fast.so", "src/fast.c", "rm src/app/fast.so"),
        ("src/app/a_pb2.py", "a.proto", "rm src/app/a_pb2.py"),
        ("node_modules/a/index.js", "package-lock.json", "touch node_modules/.package-lock.json"),
        (".pnp.cjs", "index.js", "touch .pnp.cjs"),
        ("path", "uv.lock", "rm -r .venv"),
        ("build", "README", f"mkdir .venv/{SITE}/app-1.dist-info"),
    ],
)
def test_a_check_on_stale_parts_is_refused_unless_it_renews_them(project, present, changed, renewal):
    if "." in present:
        write_files(project, {present: "# Generated by a tool\n"})
    else:
        install(project / ".venv", project, present)
    for command in ("true", "false"):
        with pytest.raises(RaiderError, match=r"cannot test this commit.*Set worktree_setup") as refusal:
            check(project, command, {changed: ""})
        assert not isinstance(refusal.value, CommandError)
    check(project, renewal, {changed: ""})
    check(project, "true", {changed: ""}, setup="touch .pnp.cjs")


def test_a_failed_check_says_what_may_be_missing(project):
    write_files(project, {"node_modules/a/index.js": "", "dist/CMakeCache.txt": ""})
    with pytest.raises(CommandError, match=r"changes package\.json.*not copied here: dist.*worktree_setup"):
        check(project, "false", {"package.json": "{}"})


def test_node_modules_are_a_copy_whose_workspace_links_lead_to_the_worktree(jobs, project):
    commit_files(project, {"packages/a/index.js": "old\n", "packages/b/index.js": "old\n"})
    write_files(project.parent, {"outside/index.js": "outside\n"})
    files = {
        "node_modules/.pnpm/dep@1/node_modules/dep/index.js": "dep\n",
        "node_modules/.bin/tool": f"#!/bin/sh\ncat '{project}/packages/a/index.js'\n",
        "node_modules/.cache/compiled.js": "old\n",
        "packages/b/node_modules/nested/index.js": "nested\n",
    }
    write_files(project, files)
    (project / "node_modules/.bin/tool").chmod(0o755)
    links = {
        "a": "../packages/a",
        "absolute": project / "packages/a",
        "dep": ".pnpm/dep@1/node_modules/dep",
        "outside": "../../outside",
    }
    for name, target in links.items():
        (project / "node_modules" / name).symlink_to(target)
    before = contents(project / "node_modules")
    jobs.open(files={"packages/a/index.js": "new\n"})
    seen = jobs.shell("cat node_modules/*/index.js packages/b/node_modules/*/*; node_modules/.bin/tool")
    assert seen.split() == ["new", "new", "dep", "outside", "nested", "new"]
    jobs.shell("test ! -e node_modules/.cache; echo patched > node_modules/dep/index.js")
    assert contents(project / "node_modules") == before
    jobs.shell("git rm -rqf packages/a")
    merged = jobs.merge(check="grep '\"exports\": {}' node_modules/a/package.json")  # Node stops there
    assert (merged.status, merged.removed) == ("merged", True)


def test_variables_do_not_lead_back_to_the_checkout(jobs, root, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"{root}/src:/elsewhere:lib")
    monkeypatch.setenv("PATH", f"{root}/bin:{os.environ['PATH']}")
    folder = jobs.open()
    assert jobs.worktree.command_variables == {
        "PYTHONPATH": f"{folder}/src:/elsewhere:lib",
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
    }


@pytest.mark.parametrize("by", ["config", "variable"])
def test_a_cargo_target_folder_is_not_shared(jobs, root, monkeypatch, by):
    commit_files(root, {"Cargo.toml": ""})
    if by == "config":
        write_files(Path.home(), {".cargo/config.toml": '[build]\ntarget-dir = "shared"\n'})
    else:
        monkeypatch.setenv("CARGO_TARGET_DIR", "/shared")
    folder = jobs.open(files={"target/CACHEDIR.TAG": "", "target/debug/app": ""})
    assert jobs.shell("echo $CARGO_TARGET_DIR") == f"{folder}/target\n"
    closed = jobs.close()
    assert (closed.removed, closed.saved) == (True, "")


def test_an_unlocked_git_crypt_repository(jobs, root):
    need("git-crypt")
    subprocess.run(["git-crypt", "init"], cwd=root, check=True, capture_output=True)
    commit_files(root, {".gitattributes": "*.key filter=git-crypt diff=git-crypt\n", "a.key": "plain\n"})
    jobs.open(files={"b.key": "written\n"})
    assert jobs.shell("cat a.key; git status -s") == "plain\n?? b.key\n"
    assert jobs.merge(check="grep plain a.key && grep written b.key").status == "merged"
    assert (root / "b.key").read_text() == "written\n"
    assert git(root, "cat-file", "blob", "HEAD:b.key").startswith("\0GITCRYPT")
