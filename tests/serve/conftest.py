import socket
import time
from contextlib import contextmanager

import httpx
import pytest
from pythonosc.osc_message import OscMessage

from iconcap_bench._serving import own_server


@pytest.fixture(scope="session")
def serving():
    @contextmanager
    def start(*options):
        with (
            own_server("--backend", "cpu", *options) as (process, port),
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False
            ) as client,
        ):
            client.process, client.port = process, port
            yield client

    return start


@pytest.fixture
def osc():
    """A receiver's address, and a function that gives its next message."""
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(30)

        def receive():
            message = OscMessage(receiver.recv(65536))
            return message.address.removeprefix("/iconcap/"), *message.params

        yield f"127.0.0.1:{receiver.getsockname()[1]}", receive


@pytest.fixture(scope="session")
def wait_for():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    return wait
