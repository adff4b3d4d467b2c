"""This module carries checkpoints from a running task to the driver, over ZeroMQ.

The driver unpickles what it receives, so it always uses CURVE and admits a single key. That key is
new for each stage, and travels only in the task's closure.
"""

import logging
import pickle
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import zmq
from zmq.auth.thread import ThreadAuthenticator

_log = logging.getLogger(__name__)

INTERVAL_SECONDS = 10.0
_MAX_SHARE_OF_TIME = 0.02  # the other ranks wait while a checkpoint is pickled


@dataclass(frozen=True)
class Endpoint:
    """An endpoint holds all that a task needs to send checkpoints to the driver."""

    address: str
    server_key: bytes = field(repr=False)
    client_keys: tuple[bytes, bytes] = field(repr=False)  # public and secret
    interval: float  # the least time between checkpoints, in seconds


class Receiver:
    """A receiver listens on a free port of the driver. Its `endpoint` is None if it cannot."""

    def __init__(self, bind_host: str, host: str) -> None:
        """`host` is the name under which the executors know the driver."""
        self.endpoint: Endpoint | None = None
        server_key, secret_key = zmq.curve_keypair()
        self._client_keys = zmq.curve_keypair()
        self._context = zmq.Context()
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.start()
        self._authenticator.configure_curve_callback(credentials_provider=self)
        self._socket = self._context.socket(zmq.REP)
        self._socket.curve_server, self._socket.curve_secretkey = True, secret_key
        try:
            self._socket.bind(f"tcp://{socket.gethostbyname(bind_host)}:*")
        except (OSError, zmq.ZMQError) as error:
            _log.warning("The driver cannot listen for checkpoints at %s: %s", bind_host, error)
        else:
            port = self._socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2]
            address = f"tcp://{host}:{port}"
            self.endpoint = Endpoint(address, server_key, self._client_keys, INTERVAL_SECONDS)

    def callback(self, domain: str, key: bytes) -> bool:
        """Tell the authenticator whether a client is the task."""
        return key == self._client_keys[0]

    def receive(self) -> Any:
        """Acknowledge and return a checkpoint, or return None at once if none has arrived."""
        if not self._socket.poll(0):
            return None
        message = self._socket.recv(copy=False)
        self._socket.send(b"")
        return pickle.loads(message.buffer)

    def close(self) -> None:
        """Close the port, and end the threads that serve it."""
        self._authenticator.stop()
        self._context.destroy(linger=0)


class Sender:
    """A sender has one checkpoint on its way at a time, and never waits for the driver."""

    def __init__(self, endpoint: Endpoint | None) -> None:
        """Without an `endpoint`, it behaves as if the driver never answered."""
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.REQ)
        self._sent_at, self._is_waiting = time.monotonic(), True
        self._interval = self._pickling_seconds = 0.0
        if endpoint:
            self._socket.curve_serverkey = endpoint.server_key
            self._socket.curve_publickey, self._socket.curve_secretkey = endpoint.client_keys
            with suppress(zmq.ZMQError):  # ZeroMQ refuses some host names that Spark accepts
                self._socket.connect(endpoint.address)
                self._interval, self._is_waiting = endpoint.interval, False

    def offer(self, checkpoint: Any) -> None:
        """Send the checkpoint if one is due, and the driver has acknowledged the last."""
        if self._is_waiting and self._socket.poll(0):
            self._socket.recv()
            self._is_waiting = False
        now = time.monotonic()
        interval = max(self._interval, self._pickling_seconds / _MAX_SHARE_OF_TIME)
        if not self._is_waiting and now >= self._sent_at + interval:
            with suppress(zmq.Again):  # ZeroMQ has given the connection up
                self._socket.send(pickle.dumps(checkpoint, protocol=5), zmq.NOBLOCK, copy=False)
            self._sent_at, self._is_waiting = now, True
            self._pickling_seconds = time.monotonic() - now

    def has_waited(self, seconds: float) -> bool:
        """Return whether the driver has left a checkpoint unacknowledged for this long."""
        return self._is_waiting and time.monotonic() >= self._sent_at + seconds

    def close(self) -> None:
        """Close the socket, and drop any checkpoint that has not gone out."""
        self._context.destroy(linger=0)
