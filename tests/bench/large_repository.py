"""A repository of many small source files."""

import subprocess

FILES = 20_000
_IN_A_FOLDER = 25


def source_path(number):
    folder = number // _IN_A_FOLDER
    return f"src/package_{folder // _IN_A_FOLDER}/part_{folder}/module_{number}.py"


def large_repository(site, files=FILES):
    """Makes the site's workspace a repository with one commit on `main`, packed as after a clone.

    Each file has about 2 kB, and only the file of that number has the word `marker_NUMBER_here`.
    """

    def git(*arguments, **options):
        subprocess.run(["git", *arguments], cwd=site.root, env=site.env, check=True, **options)

    stream = ["commit refs/heads/main\ncommitter Bench <bench@localhost> 1700000000 +0000\ndata 5\nStart\n"]
    for number in range(files):
        text = f"# marker_{number}_here\n" + "".join(
            f"def step_{line}(value):\n    return value * {number} + {line}\n\n\n" for line in range(40)
        )
        stream.append(f"M 644 inline {source_path(number)}\ndata {len(text)}\n{text}\n")
    git("init", "-q", "--initial-branch=main")
    git("fast-import", "--quiet", input="".join(stream).encode())
    git("reset", "-q", "--hard")
