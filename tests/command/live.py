"""Runs the examples of docs/http.md and docs/tail.md: curl, syslog-ng, and the Python driver.

Usage: live.py LASTN. It needs curl, syslog-ng with its HTTP module, and cassandra-driver.
"""

import itertools
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from cassandra.cluster import Cluster
from harness import ENVIRONMENT, run

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "http.md").read_text()
BLOCKS: list[tuple[str, str]] = re.findall(r"^```(\w+)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
LINES = 20_000


@contextmanager
def running(command: list[str | Path]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def serving(
    lastn: Path, directory: Path, port: str = "0", http_port: str = "0", more_flags: Sequence[str] = ()
) -> Iterator[list[str]]:
    """Gives the native port and that of HTTP."""
    flags = ["--listen", f"127.0.0.1:{port}", "--http-listen", f"127.0.0.1:{http_port}", "--log-level=error"]
    with running([lastn, "serve", "--data-dir", directory / "data", *flags, *more_flags]) as server:
        assert server.stdout
        yield re.findall(r":(\d+)", server.stdout.readline() + server.stdout.readline())


def block(language: str) -> str:
    return next(text for found, text in BLOCKS if found == language)


def check_curl(http_port: str) -> None:
    printed, checked = "", 0
    for language, text in BLOCKS:
        if language == "sh" and "curl" in text:
            script = text.replace("localhost:9043", f"--noproxy localhost localhost:{http_port}")
            printed = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
        elif language == "text":
            assert all(piece.strip() in printed for piece in text.split("…")), (
                f"{text!r} is not in {printed!r}"
            )
            assert ("error" in printed) == ("error" in text), printed
            checked += 1
    assert checked == 5


def log_lines(numbers: range) -> list[str]:
    return [f'line {number}: "é" \\ <b>{"x" * (number % 200)}</b>' for number in numbers]


def check_shipper(lastn: Path, directory: Path, port: str, http_port: str) -> None:
    """The server is killed amid the first half, and the driver goes on from its paging state."""
    log, configuration = directory / "app.log", directory / "syslog-ng.conf"
    configuration.write_text(block("conf").replace("/var/log/app.log", str(log)).replace("9043", http_port))
    files = [f"--{name}={directory / name}" for name in ["persist-file", "pidfile", "control"]]
    log.write_text("")
    seen: list[tuple[str, str]] = []
    state = None
    with running(["syslog-ng", "--foreground", "--no-caps", "--cfgfile", configuration, *files]):
        for numbers, enough in [(range(LINES // 2), LINES // 8), (range(LINES // 2, LINES), LINES)]:
            with serving(lastn, directory, port, http_port), Cluster(port=int(port)) as cluster:
                session = cluster.connect()
                result = session.execute("SELECT id, message FROM app.syslog TAIL 0", paging_state=state)
                with log.open("a") as file:
                    file.writelines(line + "\n" for line in log_lines(numbers))
                for _ in range(200):
                    seen += result.current_rows
                    state = result.paging_state
                    if len(set(seen)) >= enough:
                        break
                    result.fetch_next_page()
    # A request that was written but not answered is sent again, which is a second write of the same rows.
    assert [message for _, message in dict.fromkeys(seen)] == log_lines(range(LINES)), len(seen)


def check_plain_iteration(lastn: Path, port: str) -> None:
    """The driver's own iterator goes on over empty pages, and gives a late row too."""
    with Cluster(port=int(port)) as cluster:
        rows = cluster.connect().execute("SELECT status FROM app.events TAIL 1")
        insert = "INSERT INTO app.events (host, ts, status) VALUES ('late', '2020-01-01', 418)"
        threading.Timer(3.5, run, [lastn, "shell", "--connect", f"127.0.0.1:{port}", "-e", insert]).start()
        assert [row.status for row in itertools.islice(rows, 2)] == [200, 418]


def check_tls(lastn: Path, directory: Path) -> None:
    """With the certificate that docs/server.md makes."""
    recipe = re.search(r"^openssl req .*?serverAuth'$", (DOCS / "server.md").read_text(), re.M | re.S)
    assert recipe
    subprocess.run(["sh", "-ec", recipe[0]], cwd=directory, check=True, capture_output=True)
    certificate = directory / "cert.pem"
    flags = [f"--tls-cert={certificate}", f"--tls-key={directory / 'key.pem'}"]
    with serving(lastn, directory, more_flags=flags) as (_, port):
        curl = ["curl", "-s", "--noproxy", "*", "--cacert", str(certificate)]
        curl += ["-d", '{"query": "SELECT count(*) FROM app.syslog"}']
        for scheme in ["https", "http"]:
            answer = subprocess.run([*curl, f"{scheme}://localhost:{port}/v1/query"], capture_output=True)
            assert (f"[[{LINES}]]".encode() in answer.stdout) == (scheme == "https"), answer


def main() -> None:
    lastn = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with serving(lastn, directory) as (port, http_port):
            check_curl(http_port)
            check_plain_iteration(lastn, port)
            run(lastn, "shell", "--connect", f"127.0.0.1:{port}", "-e", block("sql"))
        check_shipper(lastn, directory, port, http_port)
        check_tls(lastn, directory)
    print(f"The curl examples work, and the driver saw all {LINES} lines that syslog-ng sent.")


if __name__ == "__main__":
    main()
