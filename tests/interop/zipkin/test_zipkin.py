"""Zipkin creates its schema with SASI indexes, stores spans, and searches them."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.error import URLError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

TRACES = 30
MILLISECOND_US = 1000


class Zipkin:
    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        settings = {
            "STORAGE_TYPE": "cassandra3",
            "SEARCH_ENABLED": "true",
            "CASSANDRA_CONTACT_POINTS": f"127.0.0.1:{os.environ['INTEROP_PORT']}",
        }
        port = {"ip": "127.0.0.1", "port": self.port, "protocols[0]": "http"}
        flags = [f"--armeria.ports[0].{name}={value}" for name, value in port.items()]
        java = ["java", "-XX:TieredStopAtLevel=1", "-jar", os.environ["INTEROP_ZIPKIN"]]
        self.process = subprocess.Popen([*java, *flags], env=os.environ | settings)

    def eventually(self, holds: Callable[[], object]) -> None:
        for _ in range(600):
            assert self.process.poll() is None, "Zipkin has stopped"
            with suppress(URLError):
                if holds():
                    return
            time.sleep(0.2)
        pytest.fail("it never came true")

    def call(self, path: str, body: object = None) -> bytes:
        data = None if body is None else json.dumps(body).encode()
        request = Request(f"http://127.0.0.1:{self.port}{path}", data, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return bytes(response.read())

    def get(self, path: str, **parameters: object) -> Any:
        return json.loads(self.call(f"/api/v2/{path}?{urlencode(parameters)}"))

    def find(self, limit: int = 100, **parameters: object) -> set[int]:
        return {int(trace[0]["traceId"], 16) for trace in self.get("traces", limit=limit, **parameters)}


@pytest.fixture
def zipkin() -> Iterator[Zipkin]:
    started = Zipkin()
    try:
        started.eventually(lambda: json.loads(started.call("/health"))["status"] == "UP")
        yield started
    finally:
        started.process.kill()
        started.process.wait()


def span_of(trace: int, start_us: int) -> dict[str, object]:
    """Trace n starts n ms after the first and lasts 10 n ms. Every tenth has failed."""
    return {
        "traceId": f"{trace:016x}",
        "id": f"{1:016x}",
        "name": "checkout" if trace % 2 else "browse",
        "timestamp": start_us + trace * MILLISECOND_US,
        "duration": trace * 10 * MILLISECOND_US,
        "localEndpoint": {"serviceName": "shop" if trace > 5 else "bank", "ipv4": "192.0.2.1"},
        "tags": {"outcome": "ok" if trace % 10 else "failed"},
    }


def test_finds_traces_by_service_tag_and_duration(zipkin: Zipkin) -> None:
    start_us = time.time_ns() // 1000 - 60_000 * MILLISECOND_US
    zipkin.call("/api/v2/spans", [span_of(trace, start_us) for trace in range(1, TRACES + 1)])
    # Zipkin answers before it has stored the spans.
    zipkin.eventually(lambda: len(zipkin.find()) == TRACES)

    assert zipkin.get("services") == ["bank", "shop"]
    assert zipkin.get("spans", serviceName="shop") == ["browse", "checkout"]
    assert zipkin.get(f"trace/{7:016x}") == [span_of(7, start_us)]
    assert zipkin.find(serviceName="bank") == {1, 2, 3, 4, 5}
    assert zipkin.find(serviceName="bank", spanName="browse") == {2, 4}
    assert zipkin.find(annotationQuery="outcome=failed") == {10, 20, 30}
    assert zipkin.find(serviceName="shop", annotationQuery="outcome=failed") == {10, 20, 30}
    assert zipkin.find(serviceName="shop", minDuration=285 * MILLISECOND_US) == {29, 30}
    between = {"minDuration": 150 * MILLISECOND_US, "maxDuration": 250 * MILLISECOND_US}
    assert zipkin.find(100, serviceName="shop", annotationQuery="outcome=failed", **between) == {20}
