"""The exchange between the tasks of a barrier stage, on ZeroMQ.

Each task listens on its executor's address and admits only those who show a secret that went
through Spark's `allGather`. Messages are plain arrays; nothing is unpickled.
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
from sparkml_course.numerics.matrices import Array

# Spark ends the stage when a task fails; this is for a peer that hangs or cannot be reached.
FIRST_WAIT_SECONDS, WAIT_SECONDS = 30, 600
_HEADER = struct.Struct("<qq")  # the sender, and the number of the exchange


class Mesh(Communicator):
    def __init__(self, rank: int, host: str, encrypts: bool) -> None:
        self.rank, self._encrypts = rank, encrypts
        self._context = zmq.Context()
        self._guard = ThreadAuthenticator(self._context)
        self._guard.start()
        self._public, self._private = zmq.curve_keypair()
        self._password, self._peer_keys = secrets.token_hex(16), set[bytes]()
        self._inbox = self._context.socket(zmq.PULL)
        self._outboxes: dict[int, zmq.Socket] = {}
        self._early: dict[tuple[int, int], memoryview] = {}
        self._exchanges = 0
        if encrypts:
            self._guard.configure_curve_callback(credentials_provider=self)
            self._inbox.curve_server, self._inbox.curve_secretkey = True, self._private
        else:
            self._guard.configure_plain(passwords={"peer": self._password})
            self._inbox.plain_server = True
        address = f"tcp://{socket.gethostbyname(host)}"
        self.address = f"{address}:{self._inbox.bind_to_random_port(address)}"

    def callback(self, domain: str, key: bytes) -> bool:
        """For the guard: CURVE alone admits anyone who knows the listener's key."""
        return key in self._peer_keys

    def meet(self, all_gather: Callable[[str], Sequence[str]]) -> None:
        guest_public, guest_private = zmq.curve_keypair()
        keys = self._public.decode(), guest_public.decode()
        cards = sorted(
            map(
                json.loads, all_gather(json.dumps([self.rank, self.address, self._password, *keys]))
            )
        )
        self.size = len(cards)
        self._peer_keys |= {card[-1].encode() for card in cards}
        if self._encrypts:
            all_gather("")  # a peer that called before its key was listed would be turned away
        for rank, address, password, key, _ in cards:
            if rank != self.rank:
                outbox = self._outboxes[rank] = self._context.socket(zmq.PUSH)
                if self._encrypts:
                    outbox.curve_serverkey = key.encode()
                    outbox.curve_publickey, outbox.curve_secretkey = guest_public, guest_private
                else:
                    outbox.plain_username, outbox.plain_password = b"peer", password.encode()
                outbox.sndtimeo = 1000 * WAIT_SECONDS
                outbox.connect(address)
        self._inbox.rcvtimeo = int(1000 * FIRST_WAIT_SECONDS)
        self.allgather(np.empty(0))
        self._inbox.rcvtimeo = 1000 * WAIT_SECONDS

    def alltoall(self, parts: Sequence[Array]) -> list[Array]:
        self._exchanges += 1
        for rank, outbox in self._outboxes.items():
            # A copy, since the caller may change its array while this one is on its way.
            body = parts[rank].tobytes()
            outbox.send_multipart([_HEADER.pack(self.rank, self._exchanges), body], copy=False)
        return [np.frombuffer(self._receive(rank), parts[0].dtype) for rank in self._outboxes]

    def _receive(self, rank: int) -> memoryview:
        while (rank, self._exchanges) not in self._early:
            try:
                header, body = self._inbox.recv_multipart(copy=False)
            except zmq.Again:
                raise TimeoutError(f"Task {rank} of the barrier stage does not answer.") from None
            self._early[_HEADER.unpack(header.bytes)] = body.buffer
        return self._early.pop((rank, self._exchanges))

    def close(self) -> None:
        self._guard.stop()
        # Peers may still be waiting for the last message.
        self._context.destroy(linger=1000 * int(FIRST_WAIT_SECONDS))
