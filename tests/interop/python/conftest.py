import os
from collections.abc import Iterator

import pytest
from cassandra.cluster import Cluster, Session


@pytest.fixture
def session() -> Iterator[Session]:
    with Cluster(["127.0.0.1"], port=int(os.environ["INTEROP_PORT"])) as cluster:
        yield cluster.connect("python")
