"""A stdio MCP server for a program without MCP over HTTP: it copies both streams to and from the worker.

It is run as a script and imports only the standard library, so it starts at once and stays small.
"""

import os
import sys
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from threading import Thread
from urllib.parse import urlsplit

TOKEN_VARIABLE = "HALL_BRIDGE_PASS"  # programs withhold variables whose names look like those of secrets
_CHUNK = 65536


def main(url: str) -> None:
    address = urlsplit(url)
    worker = HTTPConnection(address.netloc)
    worker.putrequest("POST", address.path)
    worker.putheader("Authorization", f"Bearer {os.environ.get(TOKEN_VARIABLE)}")
    worker.putheader("Transfer-Encoding", "chunked")
    worker.endheaders()
    connection = worker.sock

    def send_input() -> None:
        with suppress(OSError):
            while data := os.read(0, _CHUNK):
                connection.sendall(b"%x\r\n%b\r\n" % (len(data), data))
        os._exit(0)

    if (reply := worker.getresponse()).status != 200:
        sys.exit(f"the Hall's worker refused the connection: {reply.status} {reply.reason}")
    Thread(target=send_input, daemon=True).start()
    with suppress(OSError, HTTPException):  # the worker or the program has ended
        while data := reply.read1(_CHUNK):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
