"""The folder that one agent's sandboxed commands see as /tmp."""

import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

TMP = Path("/tmp").resolve()
TEMP_PREFIX = "raider-sandbox-"


class PrivateTemp:
    def __init__(self, mounted: Iterable[Path] = ()) -> None:
        """A `mounted` folder inside the host's /tmp shadows the same top-level name in this one."""
        self._covered = [step for path in mounted for step in (path, *path.parents) if step.parent == TMP]
        self._top: Path | None = None

    @property
    def top(self) -> Path:
        """Holds the temp folder, and the files that the sandbox mounts over others."""
        if not self._top:
            # Not in $TMPDIR, which other agents' commands may be able to see or write.
            self._top = Path(mkdtemp(prefix=TEMP_PREFIX, dir=TMP))
            (self._top / "tmp").mkdir()
            (self._top / "blank").touch()
        return self._top

    @property
    def folder(self) -> Path:
        return self.top / "tmp"

    @property
    def is_empty(self) -> bool:
        with suppress(OSError):
            return not (self._top and any(self.folder.iterdir()))
        return False

    def on_host(self, path: Path) -> Path | None:
        """Where a path of the sandbox's /tmp really is. None for any other path."""
        if not path.is_relative_to(TMP) or any(map(path.is_relative_to, self._covered)):
            return None
        return path if path.is_relative_to(self.folder) else self.folder / path.relative_to(TMP)

    def in_sandbox(self, text: str) -> str:
        """Rewrites this folder's paths in `text` as sandboxed commands see them."""
        return text.replace(str(self.folder), str(TMP)) if self._top else text

    def close(self) -> None:
        if self._top:
            # Unlike tempfile's clean-up, these follow no link and manage any depth.
            for program in (["/bin/chmod", "-R", "u+rwx"], ["/bin/rm", "-rf"]):
                with suppress(OSError):
                    subprocess.run([*program, self._top], env={}, capture_output=True)
            self._top = None
