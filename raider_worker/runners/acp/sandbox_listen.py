"""Runs first in an outside program's sandbox: `python -I -S sandbox_listen.py DESCRIPTOR PORTS COMMAND...`

It listens on the sandbox's own loopback, sends those sockets to the worker, and becomes the program.
"""

import os
import signal
import socket
import sys

if __name__ == "__main__":
    descriptor, ports, *command = sys.argv[1:]
    listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split(",")]
    with socket.socket(fileno=int(descriptor)) as worker:
        socket.send_fds(worker, [b"."], [listener.fileno() for listener in listeners])
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them, which the program would inherit
        signal.signal(number, signal.SIG_DFL)
    os.execv(command[0], command)
