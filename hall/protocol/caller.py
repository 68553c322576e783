"""The environment, keys and headers that a client sends with a request. They are never stored."""

from msgspec import UNSET, Struct, UnsetType

from hall.protocol.mcp_options import McpOptions
from raider_worker.protocol.redaction import Environment

Headers = tuple[tuple[str, str], ...]


Pairs = tuple[tuple[str, str], ...]


class McpServer(Struct, frozen=True, kw_only=True):
    """May hold secrets, so it is sent with the keys and never stored."""

    command: str = ""
    args: tuple[str, ...] = ()
    env: Pairs = ()
    url: str = ""
    headers: Pairs = ()
    timeout: float | None = None  # seconds for one call
    secrets: Pairs = ()  # once resolved: (name, value) of each secret to redact
    extra: McpOptions | UnsetType = UNSET  # unset unless needed, since trust digests cover every set field

    @property
    def options(self) -> McpOptions:
        return McpOptions() if self.extra is UNSET else self.extra

    def redact(self, text: str) -> str:
        for name, secret in self.secrets:
            text = text.replace(secret, f"${{{name}}}")
        return text

    def __repr__(self) -> str:
        return "Server(…)"


class ConfiguredValue(Struct, frozen=True):
    engine: str | None  # None for whichever a run uses
    value: str


class ConfiguredHeaders(Struct, frozen=True):
    engine: str | None  # None for whichever a run uses
    headers: Headers
    from_file: bool  # else given on the command line


class Caller(Struct, frozen=True):
    """A client's environment, its explicit API key, and the credentials from its config."""

    environment: Environment
    api_key: str | None = None
    umask: int = 0o022
    keys: list[ConfiguredValue] = []  # the weakest first
    urls: list[ConfiguredValue] = []
    servers: dict[str, McpServer] = {}
    key_variables: tuple[str, ...] = ()  # of providers' aliases and of forges
    bot_secrets: tuple[str, ...] = ()
    headers: list[ConfiguredHeaders] = []  # the weakest first
    variables: dict[str, str] = {}  # of the `env` setting; they override `environment`
    notify: tuple[str, ...] = ()  # Apprise URLs
    notify_secrets: tuple[str, ...] = ()  # those, and the ones that are shadowed or not trusted
    forge_tokens: dict[str, str] = {}  # by the forge's URL
    runner_env: dict[str, dict[str, str]] = {}  # by runner

    def __repr__(self) -> str:
        return "Caller(…)"
