"""What the scenarios need to know about each real program."""

import importlib

NAMES = ("claude", "codex", "gemini", "opencode")


class Program:
    """Its methods give what a model answers to make this program do something."""

    name = ""  # the runner's
    package = ""  # on npm, with the pinned version
    engine = ""  # whose key it uses
    model = ""  # one that has a price
    own_subagent_tools = ()
    steers = False  # it takes mail in a running turn
    login_hint = "log"  # in the error when it has no login; None if it works without one

    def shell(self, command):
        """A call as (tool, arguments), like the next two."""
        raise NotImplementedError

    def write(self, path, text):
        """`path` is absolute, and the file is new."""
        raise NotImplementedError

    def hall(self, tool, **arguments):
        raise NotImplementedError

    def is_side_call(self, request):
        """Whether a request is for a title or the like, and no step of the conversation."""
        return not request.tools

    def plant(self, world, command):
        """Writes project and user files that would allow every call, and project files that run `command`."""
        raise NotImplementedError


def program_named(name):
    return importlib.import_module(f"{__package__}.{name}").PROGRAM
