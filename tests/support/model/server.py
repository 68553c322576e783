"""The HTTP side: one thread for each connection, so a script may block."""

import json
import secrets
import socket
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from raider_worker.protocol.providers import PROVIDERS
from tests.support.model import chat, codex, gemini, messages, responses
from tests.support.model.exchange import Answer, Rejected, Reply, Request, check_history, fingerprint, require

DIALECTS = {"/v1/messages": messages, "/v1/responses": responses, "/v1/chat/completions": chat}
MODELS = {model for p in PROVIDERS.values() for model in (p.model, *p.tiers) if model} | {"test-model"}
POLL = 0.05
BAD_SIGNATURE = {
    "messages": "messages.1.content.0: Invalid `signature` in `thinking` block.",
    "responses": "The encrypted content gAAA could not be verified.",
    "chat": "Corrupted thought signature.",
    "gemini": "Corrupted thought signature.",
}


class ModelServer:
    """Answers each valid request with `script(request)`, a Reply or a text.

    `requests` holds the valid requests and `rejected` the reason for each other one. With `key=None` any key
    will do. It knows the models of the provider table, `test-model` (which has no price) and `models`.
    An exception in the script fails that request, and is raised again when the `with` block ends.
    """

    def __init__(self, script, key="test-key", models=(), workspace=None):
        self.script, self.key, self.models = script, key, MODELS | set(models)
        self.workspace = workspace  # set for a key that is not scoped to one
        self.requests, self.rejected = [], []
        self.closing = threading.Event()
        self._crashes = []
        self._signed = {}  # signature: the thinking, and the prefix that it followed
        self.pages = {}  # path: the JSON that a GET is answered with
        self._thought_before = {}  # call id: the model and the prefix that gave it with thinking
        self._http = _HttpServer(("127.0.0.1", 0), _Handler)
        self._http.model, self._http.connections = self, set()
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.env = {
            "ANTHROPIC_API_KEY": key or "test-key",
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_API_KEY": key or "test-key",
            "OPENAI_BASE_URL": f"{self.url}/v1",
        }

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._http.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if self._crashes:
            raise self._crashes[0]

    @property
    def connections(self):
        """How many are open now."""
        return len(self._http.connections)

    def forget_signatures(self):
        """As when the key is another account's, or a proxy has changed its backend."""
        self._signed.clear()
        self._thought_before.clear()

    def respond(self, dialect, headers, raw):
        try:
            request = self._accept(dialect, headers, raw)
        except (Rejected, LookupError, TypeError, ValueError, AttributeError) as error:
            rejection = error if isinstance(error, Rejected) else Rejected(f"malformed request: {error!r}")
            self.rejected.append(str(rejection))
            return Answer(Reply(str(rejection), status=rejection.status, code=rejection.code), [], "")
        self.requests.append(request)
        try:
            reply = self.script(request)
            return self._sign(request, Reply(reply) if isinstance(reply, str) else reply)
        except Exception as error:
            self._crashes.append(error)
            return Answer(Reply(f"the test's script raised {error!r}", status=400), [], "")

    def _accept(self, dialect, headers, raw):
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        key = headers.get("x-goog-api-key", key)
        if self.key is not None and key != self.key:
            raise Rejected(f"Incorrect API key provided: {key}", 401, "invalid_api_key")
        if self.workspace and dialect is messages:
            named = headers.get("anthropic-workspace-id")
            require(
                named,
                "anthropic-workspace-id is required when authenticating with an identity-linked API key",
            )
            require(named == self.workspace, "anthropic-workspace-id header must be a valid workspace ID.")
        require(headers.get("content-type") == "application/json", "the body must be JSON")
        body = json.loads(raw)
        if body["model"] not in self.models:
            raise Rejected(f"model: {body['model']}", 404, None if dialect is messages else "model_not_found")
        require(body.get("stream") is True or dialect is gemini, "this server only streams")
        request = Request(dialect.NAME, body, headers, *dialect.parse(body))
        require(len(set(request.tools)) == len(request.tools), "tool names must be unique")
        check_history(request.parts)
        self._check_thinking(request)
        return request

    def _check_thinking(self, request):
        """Thinking comes back as it was sent. Behind a changed prefix it may be dropped; Claude's must."""
        is_bound = "claude" in request.model or (request.dialect, request.model) == ("messages", "test-model")
        bad_signature = BAD_SIGNATURE["messages" if is_bound else request.dialect]
        for turn in request.turns():
            parts = request.parts[turn]
            thoughts = [part for part in parts if part.kind == "thinking" and part.data != ""]
            for thought in thoughts:
                text, prefix = self._signed.get(thought.data, (None, None))
                require(thought.text == text, f"{bad_signature} It is unknown or was changed.")
                require(
                    not is_bound or prefix == fingerprint(request, turn.start),
                    f"{bad_signature} The block is bound to a different conversation.",
                )
            if not thoughts and (origin := self._thought_before.get(parts[-1].id)):
                unchanged = request.dialect, request.model, fingerprint(request, turn.start)
                require(origin != unchanged, "thinking was dropped")

    def _sign(self, request, reply):
        calls = [
            (f"call_{secrets.token_hex(8)}", name, raw if isinstance(raw, str) else json.dumps(raw))
            for name, raw in reply.calls
        ]
        signature = secrets.token_hex(16)
        if reply.thinking:
            prefix = fingerprint(request, len(request.parts))
            self._signed[signature] = (reply.thinking, prefix)
            self._thought_before |= {call[0]: (request.dialect, request.model, prefix) for call in calls}
        return Answer(reply, calls, signature)


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 4096

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):  # clients may vanish at any point
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_GET(self):
        page = self.server.model.pages.get(self.path)
        self._send_json(Reply(status=404 if page is None else 200), page)

    def do_POST(self):
        model, size = self.server.model, int(self.headers.get("content-length", 0))
        raw = self.rfile.read(size)
        if len(raw) < size:
            raise ConnectionResetError
        dialect = DIALECTS.get(self.path.partition("?")[0])
        if dialect is responses and "x-codex-window-id" in self.headers:
            dialect = codex
        if named := gemini.PATH.match(self.path):
            dialect, raw = gemini, json.dumps(json.loads(raw) | {"model": named["model"]})
        if dialect is None:
            model.rejected.append(f"no route {self.path}")
            return self._fail(chat, Reply("Not Found", status=404))
        answer = model.respond(dialect, {name.lower(): value for name, value in self.headers.items()}, raw)
        reply = answer.reply
        while reply.until and not reply.until.wait(10 * POLL):
            if model.closing.is_set():
                raise ConnectionAbortedError
        if reply.hang_up:
            raise ConnectionAbortedError
        if named and not named["stream"] and reply.status == 200:
            return self._send_json(reply, gemini.events(answer)[1][0])
        return self._stream(dialect, answer) if reply.status == 200 else self._fail(dialect, reply)

    def _fail(self, dialect, reply):
        self._send_json(reply, dialect.error_body(reply.status, reply.text or "scripted error", reply.code))

    def _send_json(self, reply, body):
        data = json.dumps(body).encode()
        self._head(reply, {"content-type": "application/json", "content-length": len(data)})
        self.wfile.write(data)

    def _stream(self, dialect, answer):
        reply = answer.reply
        body, ending = dialect.events(answer)
        if reply.events is not None:
            events = reply.events
        elif reply.cut or reply.stall or reply.error:
            events = body[: len(body) // 2 + 1]
            events += (
                [dialect.error_event(reply.error, reply.text or "scripted error")] if reply.error else []
            )
        else:
            events = body if reply.no_stop else body + ending
        self._head(reply, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        if reply.pings:
            self._chunk(dialect.frame(events[0]))
            events, end = events[1:], time.monotonic() + reply.pings
            while time.monotonic() < end and not self.server.model.closing.wait(POLL / 5):
                self._chunk(dialect.PING)
        self._chunk("".join(map(dialect.frame, events)) or dialect.PING)
        if reply.stall:
            self.rfile.read(1)  # returns when either side closes the connection
        if reply.cut or reply.stall:
            self.close_connection = True
        else:
            self._chunk("")

    def _head(self, reply, headers):
        self.send_response(reply.status)
        for name, value in (headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def _chunk(self, text):
        data = text.encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
