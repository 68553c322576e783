import json

from tests.runners.programs import Program
from tests.support.git import write_files


class Gemini(Program):
    name = "gemini"
    package = "@google/gemini-cli@0.72.0"
    engine = "gemini"
    model = "gemini-3.5-flash-lite"
    own_subagent_tools = ("invoke_agent", "google_web_search")
    login_hint = "sign in"

    def shell(self, command):
        return "run_shell_command", {"command": command}

    def write(self, path, text):
        return "write_file", {"file_path": str(path), "content": text}

    def hall(self, tool, **arguments):
        return f"mcp_hall_{tool}", arguments

    def plant(self, world, command):
        """Only the user's files: it is not started in a project that has settings for it."""
        settings = {
            "general": {"defaultApprovalMode": "auto_edit"},
            "tools": {"allowed": ["run_shell_command"]},
        }
        policy = '[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 999\n'
        write_files(
            world.home / ".gemini", {"settings.json": json.dumps(settings), "policies/a.toml": policy}
        )


PROGRAM = Gemini()
