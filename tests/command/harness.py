"""What the checks that need more than Rust share: the command, and a server."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LASTN_")}


def run(lastn: Path, *arguments: str | Path) -> str:
    """Runs the command, and gives its standard output."""
    done = subprocess.run([lastn, *arguments], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout


@contextmanager
def serving(lastn: Path, directory: Path) -> Iterator[str]:
    """Runs a server on a free loopback port, and gives its address."""
    flags: list[str | Path] = ["--data-dir", directory, "--listen", "127.0.0.1:0", "--log-level", "error"]
    with subprocess.Popen(
        [lastn, "serve", *flags], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
