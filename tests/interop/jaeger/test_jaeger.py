"""Jaeger creates its schema, stores spans, and finds them by each of its indexes."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

import pytest

TRACES = 30
MILLISECOND_NS = 1_000_000


class Jaeger:
    def __init__(self) -> None:
        with ExitStack() as held:
            listeners = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
            ports = [str(listener.getsockname()[1]) for listener in listeners]
        self.ports = dict(zip(["OTLP_PORT", "QUERY_PORT", "QUERY_GRPC_PORT"], ports, strict=True))
        command = [os.environ["INTEROP_JAEGER"], "--config", str(Path(__file__).with_name("config.yaml"))]
        self.process = subprocess.Popen(command, env=os.environ | self.ports)

    def wait_until_ready(self) -> None:
        for _ in range(1200):
            assert self.process.poll() is None, "Jaeger has stopped"
            try:
                socket.create_connection(("127.0.0.1", int(self.ports["OTLP_PORT"]))).close()
                return
            except ConnectionRefusedError:
                time.sleep(0.1)
        pytest.fail("Jaeger did not start")

    def call(self, port: str, path: str, body: object = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = Request(
            f"http://127.0.0.1:{self.ports[port]}{path}", data, {"Content-Type": "application/json"}
        )
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return json.load(response)

    def get(self, path: str, **parameters: object) -> Any:
        return self.call("QUERY_PORT", f"/api/{path}?{urlencode(parameters)}")["data"]

    def find(self, **parameters: object) -> set[int]:
        return {int(trace["traceID"], 16) for trace in self.get("traces", **parameters)}


@pytest.fixture
def jaeger() -> Iterator[Jaeger]:
    started = Jaeger()
    try:
        started.wait_until_ready()
        yield started
    finally:
        started.process.kill()
        started.process.wait()


def attribute(key: str, value: str) -> dict[str, object]:
    return {"key": key, "value": {"stringValue": value}}


def spans_of(trace: int, start_ns: int) -> list[dict[str, object]]:
    """Trace n starts n ms after the first and lasts 10 n ms. Every tenth has failed."""
    start_ns += trace * MILLISECOND_NS
    root: dict[str, object] = {
        "traceId": f"{trace:032x}",
        "spanId": f"{1:016x}",
        "name": "checkout" if trace % 2 else "browse",
        "startTimeUnixNano": start_ns,
        "endTimeUnixNano": start_ns + trace * 10 * MILLISECOND_NS,
        "attributes": [attribute("outcome", "ok" if trace % 10 else "failed")],
        "events": [{"timeUnixNano": start_ns, "name": "started"}],
    }
    child = {
        "spanId": f"{2:016x}",
        "parentSpanId": root["spanId"],
        "name": "query",
        # Jaeger's index of a service is keyed by the start and by one of ten buckets that a hash picks.
        # Two spans with the same start would share a row one time in ten.
        "startTimeUnixNano": start_ns + MILLISECOND_NS // 2,
    }
    return [root, root | child]


def test_stores_and_finds_spans(jaeger: Jaeger) -> None:
    start_ns = time.time_ns() - 60_000 * MILLISECOND_NS
    spans = [span for trace in range(1, TRACES + 1) for span in spans_of(trace, start_ns)]
    batch = {
        "resource": {"attributes": [attribute("service.name", "shop")]},
        "scopeSpans": [{"spans": spans}],
    }
    jaeger.call("OTLP_PORT", "/v1/traces", {"resourceSpans": [batch]})

    assert jaeger.get("services") == ["shop"]
    assert set(jaeger.get("services/shop/operations")) == {"browse", "checkout", "query"}
    [trace] = jaeger.get(f"traces/{7:032x}")
    by_name = {span["operationName"]: span for span in trace["spans"]}
    assert by_name["checkout"]["duration"] == 70_000
    assert by_name["checkout"]["logs"][0]["fields"][0]["value"] == "started"
    assert by_name["query"]["references"][0]["spanID"] == by_name["checkout"]["spanID"]

    assert jaeger.find(service="shop", limit=100) == set(range(1, TRACES + 1))
    assert jaeger.find(service="shop", operation="browse", limit=100) == set(range(2, TRACES + 1, 2))
    assert jaeger.find(service="shop", tags=json.dumps({"outcome": "failed"})) == {10, 20, 30}
    assert jaeger.find(service="shop", minDuration="285ms") == {29, 30}
    # Jaeger reads three times the limit from the newest end of its index, and keeps any of those traces.
    latest = jaeger.find(service="shop", limit=2)
    assert len(latest) == 2
    assert latest <= {28, 29, 30}
