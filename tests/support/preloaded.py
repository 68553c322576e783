"""Forks commands, and the Halls that they start, from an interpreter that has already imported them.

Imports are most of their CPU time. Each is still a process in a session of its own, with its caller's
variables, folder and pipes.

The Hall's own Python children, such as the fork server and git jobs, must really be its children. So each
Hall first forks a starter, whose forks it adopts. Once that is gone, they are new interpreters. A test of
how a process loads, of a command's /proc/PID/cmdline or of the Hall's children sets `world.forks = False`.
"""

import atexit
import ctypes
import fcntl
import gc
import os
import pickle
import re
import resource
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from subprocess import DEVNULL
from types import SimpleNamespace

from raider_worker.system.portability import PORTABLE

MAINS = {"hall": "main", "raider-worker": "worker_main"}
MODULES = (
    *("anyio._backends._asyncio", "genai_prices.data", "httpcore2", "psutil"),
    *("hall.client.run_request", "hall.surfaces.cli.app"),
    *(f"hall.surfaces.commands.{name}" for name in ("attached", "daemon", "detached", "ps", "standalone")),
    *("hall.gateway.engines.streaming", "hall.server.assembly", "hall.server.main"),
    *(f"hall.git.jobs.{name}" for name in ("checking", "closing", "goals", "merging", "opening")),
    *("hall.git.diffs.overlap_scanner", "hall.git.commits.accepting", "hall.publishing.jobs"),
    *("hall.services.schedules", "hall.services.telegram.bots", "hall.services.forge.service"),
    *("hall.forges.gitlab", "hall.git.commits.reverting", "hall.mcp.pool"),
    *("raider_worker.runners.acp.run", "raider_worker.runners.workflow.run"),
)
LANGUAGE = {"LANG": "C.UTF-8"}
READ_AT_START = re.compile(r"PYTHON.*|LANG|LC_.*|TZ|RAIDER_PORTABLE")
ROOM = 2**15  # bytes for the variables that /proc shows
ARGUMENTS_ROOM = 2**10
STARTER = "starter"  # its command line
LIMITS = resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE

_starting = threading.Lock()
_server = None


def can_fork(command, env, *, stdin, stdout, stderr, cwd, text, start_new_session, **others):
    """Whether a fork would behave like the new interpreter that `Popen` starts with these options."""
    return (
        not PORTABLE  # macOS's libraries do not survive a fork
        and command in MAINS
        and _suits_a_fork(env)
        and None not in (stdin, stdout, stderr)
        and start_new_session
        and others.keys() <= {"encoding", "errors"}
    )


def _suits_a_fork(env):
    read_at_start = {name: value for name, value in env.items() if READ_AT_START.fullmatch(name)}
    return read_at_start == LANGUAGE and len(_environ_block(env)) < ROOM


class Forked(subprocess.Popen):
    """The process is not ours to reap, so a pipe tells its pid and then its exit code."""

    def _execute_child(self, command, _program, _preexec, _close, _passed, cwd, env, *others):
        pipes = others[3:9]  # the reading and the writing end of stdin, stdout and stderr
        self._news, theirs = os.pipe()
        self._reading = threading.Lock()
        request = pickle.dumps((list(map(str, command)), env, os.path.abspath(cwd)))
        server = connect()
        socket.send_fds(server, [request], [pipes[0], pipes[3], pipes[5], theirs, server.fileno()])
        os.close(theirs)
        self._close_pipe_fds(*pipes)
        self.pid = int(os.read(self._news, 8))

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None and not select.select([self._news], [], [], timeout)[0]:
            raise subprocess.TimeoutExpired(self.args, timeout)
        with self._reading:
            if self.returncode is None:
                self.returncode = int(os.read(self._news, 8))
        return self.returncode

    def __del__(self):
        os.close(self._news)


def connect():
    global _server
    with _starting:
        if _server is None:
            _server, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                program = [sys.executable, "-P", __file__, " " * ARGUMENTS_ROOM]
                env = {**LANGUAGE, "HOME": os.devnull, "ROOM": " " * ROOM}
                subprocess.run(program, stdin=theirs, stdout=DEVNULL, cwd="/", env=env, check=True)
    return _server


def _environ_block(env):
    return b"".join(os.fsencode(f"{name}={value}\0") for name, value in env.items())


# The rest runs in the server and its forks.


def _preload():
    gc.disable()
    for package in ("acp", "mcp", "mcp.server"):
        import_module("raider_worker.system.lazy_packages").defer(package)
    for name in MODULES:
        import_module(name)
    for package in ("anthropic", "openai"):
        import_module("hall.gateway.engines.sdk").load_sdk(package)
    import_module("hall.client.client").subprocess = SimpleNamespace(Popen=Forked, DEVNULL=DEVNULL)
    warmup = import_module("raider_worker.runners.warmup")
    warmup.warm_up()
    warmup.warm_up = lambda: None
    gc.freeze()


def _serve():
    """Ends when pytest does. Returns only in a fork, with its command and its socket to the server."""
    requests = socket.socket(fileno=0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, files, *_ = socket.recv_fds(requests, 2**20, 5)
        if not request:
            os._exit(0)
        if not os.fork():
            requests.detach()
            return _become(*pickle.loads(request), *files)
        for file in files:
            os.close(file)


def _become(command, env, cwd, stdin, stdout, stderr, news, server):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        for file in (stdin, stdout, stderr, server):
            os.close(file)
        with suppress(BrokenPipeError):
            os.write(news, b"%8d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    for number, file in enumerate([stdin, stdout, stderr]):
        os.dup2(file, number)
        os.close(file)
    sys.stdout.reconfigure(line_buffering=os.isatty(1))
    os.set_inheritable(server, False)
    os.setsid()
    _take_environment(env)
    os.write(news, b"%8d" % os.getpid())
    os.close(news)
    os.chdir(cwd)
    return command, socket.socket(fileno=server)


def _take_environment(env):
    """Also in /proc, where `World` looks for its processes and tests look for keys."""
    os.environ.clear()
    os.environ.update(env)
    _show(47, _environ_block(env) + b"ROOM=", b" ")


def _take_command(command):
    _show(45, b"\0".join(map(os.fsencode, command)), b"\0")


def _show(field, text, padding):
    """Overwrites the memory whose bounds are in this field of /proc/self/stat and the next."""
    start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[field : field + 2])
    ctypes.memmove(start, text.ljust(end - start - 1, padding), end - start - 1)


class Adopted(subprocess.Popen):
    """A child of the Hall, from its starter if a fork would behave like a new interpreter."""

    starter = None

    def _execute_child(self, command, program, preexec, close, passed, cwd, env, *others):
        pipes, folder = others[3:9], os.path.abspath(cwd or ".")
        is_module = list(command[:3]) == [sys.executable, "-P", "-m"]
        if is_module and env and _suits_a_fork(env) and os.path.isdir(folder) and _adopts_orphans():
            files = {n: n if file < 0 else file for n, file in enumerate([pipes[0], pipes[3], pipes[5]])}
            files |= {file: file for file in passed}
            umask = int(re.search(rb"Umask:\s*(\d+)", Path("/proc/self/status").read_bytes())[1], 8)
            limits = {limit: resource.getrlimit(limit) for limit in LIMITS}
            request = pickle.dumps((list(map(str, command)), dict(env), folder, umask, limits, [*files]))
            with suppress(ConnectionError, ValueError):  # the starter has been ended
                socket.send_fds(self.starter, [request], [*files.values()])
                self.pid, self._child_created = int(self.starter.recv(16)), True
                return self._close_pipe_fds(*pipes)
        return super()._execute_child(command, program, preexec, close, passed, cwd, env, *others)


def _adopts_orphans():
    answer = ctypes.c_int()
    ctypes.CDLL(None).prctl(37, ctypes.byref(answer))  # PR_GET_CHILD_SUBREAPER
    return answer.value


def _fork_starter(command):
    """Returns a command: in the Hall its own, and in each of the starter's forks a child's."""
    Adopted.starter, requests = socket.socketpair(type=socket.SOCK_SEQPACKET)
    if starter := os.fork():
        requests.close()
        _spare(starter)
        children = import_module("raider_worker.system.processes.children")
        children.subprocess = SimpleNamespace(**{**vars(subprocess), "Popen": Adopted})
        return command
    Adopted.starter.close()
    _take_environment({})  # it is none of the world's processes
    _take_command([STARTER])
    with suppress(ConnectionError):
        while (received := socket.recv_fds(requests, 2**20, 16))[0]:
            (news, theirs), (request, files, *_) = os.pipe(), received
            if not (middle := os.fork()):
                if os.fork():
                    os._exit(0)
                requests.close()
                return _become_child(*pickle.loads(request), files, theirs)
            for file in (theirs, *files):
                os.close(file)
            os.waitpid(middle, 0)  # now the Hall has adopted it
            requests.send(os.read(news, 16) or b"dead")
            os.close(news)
    os._exit(0)


def _spare(starter):
    """Or the Hall would take it for an orphan when one of its children is killed."""
    survivors = import_module("hall.children.survivors")
    end = survivors.end_descendants
    survivors.end_descendants = lambda grace, spare: end(grace, {*spare, starter})


def _become_child(command, env, cwd, umask, limits, numbers, files, news):
    os.setsid()
    os.chdir(cwd)
    os.umask(umask)
    _take_environment(env)
    _take_command(command)
    os.write(news, b"%d" % os.getpid())
    top = max(*numbers, *files, news) + 1
    files = [fcntl.fcntl(file, fcntl.F_DUPFD, top) for file in files]
    os.closerange(3, top)
    for number, file in zip(numbers, files, strict=True):
        os.dup2(file, number)
        os.close(file)
    for limit, values in limits.items():
        resource.setrlimit(limit, values)
    gc.enable()
    return command


def _run(command):
    if main := MAINS.get(Path(command[0]).name):
        sys.argv[:] = command
        sys.exit(getattr(import_module("hall.surfaces.cli"), main)())
    _server.close()
    command = _fork_starter(command)
    sys.argv[:] = command[command.index("-m") + 1 :]
    if not hasattr(sys.modules.get(sys.argv[0]), "__path__"):
        sys.modules.pop(sys.argv[0], None)  # or runpy warns of it
    runpy.run_module(sys.argv[0], run_name="__main__")
    sys.exit()


def _exit_early(code):
    """The last exit handler. Taking the modules apart would copy nearly every page that the fork shares."""
    if code:
        with suppress(AttributeError, OSError, ValueError):  # the interpreter will report it
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(*code)


if __name__ == "__main__":
    if os.fork():  # or the tests that end or count pytest's children would find the server
        os._exit(0)
    os.setsid()
    atexit.register(_exit_early, _code := [])
    _preload()
    _command, _server = _serve()
    try:
        _run(_command)
    except SystemExit as ending:
        if isinstance(ending.code, int | None):
            _code.append(ending.code or 0)
        raise
