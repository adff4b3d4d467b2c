"""This module lets the tasks of a barrier stage exchange arrays over ZeroMQ.

Each task listens on its executor's address, and admits only peers that hold a secret from Spark's
`allGather`. Messages are raw arrays; nothing is unpickled.
"""

import json
import secrets
import socket
import struct
from collections.abc import Callable, Sequence

import numpy as np
import zmq
from zmq.auth.thread import ThreadAuthenticator

from sparkml_course.data.rows.communicator import Communicator
from sparkml_course.data.rows.execution_policy import MAX_RANKS
from sparkml_course.numerics.matrices import Array

# Spark ends the stage when a task fails; this is for a peer that hangs or cannot be reached.
FIRST_WAIT_SECONDS, WAIT_SECONDS = 30, 600
_HEADER = struct.Struct("<qq")  # the sender's rank, and the exchange's sequence number


class ZmqCommunicator(Communicator):
    """This communicator has one socket that receives, and one that sends to each other rank."""

    def __init__(self, rank: int, host: str, encrypts: bool) -> None:
        self.rank, self._encrypts = rank, encrypts
        self._context = zmq.Context()
        self._authenticator = ThreadAuthenticator(self._context)
        self._authenticator.start()
        self._public_key, self._private_key = zmq.curve_keypair()
        self._password, self._peer_keys = secrets.token_hex(16), set[bytes]()
        self._inbox = self._context.socket(zmq.PULL)
        self._inbox.backlog = MAX_RANKS  # they all connect at once
        self._outboxes: dict[int, zmq.Socket] = {}
        self._received: dict[tuple[int, int], memoryview] = {}  # by sender and sequence number
        self._sequence = 0
        if encrypts:
            self._authenticator.configure_curve_callback(credentials_provider=self)
            self._inbox.curve_server, self._inbox.curve_secretkey = True, self._private_key
        else:
            self._authenticator.configure_plain(passwords={"peer": self._password})
            self._inbox.plain_server = True
        address = f"tcp://{socket.gethostbyname(host)}"
        self.address = f"{address}:{self._inbox.bind_to_random_port(address)}"

    def callback(self, domain: str, key: bytes) -> bool:
        """Tell the authenticator if a client is a peer. CURVE alone admits any who know our key."""
        return key in self._peer_keys

    def connect(self, all_gather: Callable[[str], Sequence[str]]) -> None:
        """Swap addresses and secrets through `all_gather`, and wait until every rank connects."""
        client_public, client_private = zmq.curve_keypair()
        keys = self._public_key.decode(), client_public.decode()
        endpoint = json.dumps([self.rank, self.address, self._password, *keys])
        peers = sorted(map(json.loads, all_gather(endpoint)))
        self.size = len(peers)
        self._peer_keys |= {peer[-1].encode() for peer in peers}
        if self._encrypts:
            all_gather("")  # a peer that connected before its key was listed would be refused
        for rank, address, password, key, _ in peers:
            if rank != self.rank:
                outbox = self._outboxes[rank] = self._context.socket(zmq.PUSH)
                if self._encrypts:
                    outbox.curve_serverkey = key.encode()
                    outbox.curve_publickey, outbox.curve_secretkey = client_public, client_private
                else:
                    outbox.plain_username, outbox.plain_password = b"peer", password.encode()
                outbox.sndtimeo = 1000 * WAIT_SECONDS
                outbox.connect(address)
        self._inbox.rcvtimeo = int(1000 * FIRST_WAIT_SECONDS)
        self.allgather(np.empty(0))
        self._inbox.rcvtimeo = 1000 * WAIT_SECONDS

    def alltoall(self, parts: Sequence[Array]) -> list[Array]:
        self._sequence += 1
        for rank, outbox in self._outboxes.items():
            # A copy, since the caller may change its array while this one is on its way.
            body = parts[rank].tobytes()
            outbox.send_multipart([_HEADER.pack(self.rank, self._sequence), body], copy=False)
        return [np.frombuffer(self._receive(rank), parts[0].dtype) for rank in self._outboxes]

    def _receive(self, rank: int) -> memoryview:
        """Wait for `rank`'s part of this exchange, and keep any that arrive before it."""
        while (rank, self._sequence) not in self._received:
            try:
                header, body = self._inbox.recv_multipart(copy=False)
            except zmq.Again:
                raise TimeoutError(f"Task {rank} of the barrier stage does not answer.") from None
            self._received[_HEADER.unpack(header.bytes)] = body.buffer
        return self._received.pop((rank, self._sequence))

    def close(self) -> None:
        """Close the sockets, once the last messages have gone out."""
        self._authenticator.stop()
        # Peers may still be waiting for the last message.
        self._context.destroy(linger=1000 * int(FIRST_WAIT_SECONDS))
