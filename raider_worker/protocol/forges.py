"""Where a workspace's issues and pull requests are. These values are stored, so they hold no token."""

from typing import Literal

from msgspec import Struct

ForgeKind = Literal["github", "gitlab", "gitea"]

# The variables that usually hold a token.
GITHUB_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")
VARIABLES_BY_KIND = {
    "github": ("GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"),
    "gitlab": ("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN"),
    "gitea": ("GITEA_TOKEN", "FORGEJO_TOKEN"),
}
USUAL_VARIABLES = (*GITHUB_VARIABLES, *(name for names in VARIABLES_BY_KIND.values() for name in names))


class ForgeHost(Struct, frozen=True):
    kind: ForgeKind
    url: str  # of its home page, without a final slash
    token_variables: tuple[str, ...] = ()  # the first that is set holds its token

    def __str__(self) -> str:
        return " ".join((self.kind, self.url, *self.token_variables))


class ForgeRemote(Struct, frozen=True, kw_only=True):
    """A repository on a forge, and the git remotes that lead to it."""

    host: ForgeHost
    repository: str  # `owner/name`; it has the issues and gets the pull requests
    remote: str
    push_remote: str
    fork: str | None = None  # the repository that `push_remote` pushes to, if it is another one
    base: str = ""  # the branch of `repository` that a pull request is for; empty unless one is planned
    starts_at_base: bool = False  # a run branch starts at the fetched `base`, and not in the checkout
    attribution: str | None = None  # `pr_attribution`
