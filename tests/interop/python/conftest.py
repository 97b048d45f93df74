import os
from collections.abc import Iterator

import pytest
from cassandra.cluster import Cluster, Session


@pytest.fixture
def session() -> Iterator[Session]:
    pinned = os.environ.get("INTEROP_PINNED_PROTOCOL")
    options = {"protocol_version": int(pinned)} if pinned else {}
    with Cluster(["127.0.0.1"], port=int(os.environ["INTEROP_PORT"]), **options) as cluster:
        yield cluster.connect("python")
