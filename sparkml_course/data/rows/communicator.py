"""This module defines the collective operations between the ranks that run a `Loop`.

As in MPI and XGBoost, every rank runs the same program on its own part of the rows. Each operation
waits for the other ranks, so all of them must make the same calls in the same order.
"""

from collections.abc import Sequence

import numpy as np

from sparkml_course.numerics.matrices import Array

_MIN_BYTES_TO_SPLIT = 64 << 10  # a smaller array does not repay a second exchange


class Communicator:
    """A communicator exchanges arrays between `size` ranks, of which this process is `rank`.

    This class is the communicator of a single rank. The engine's subclass connects the tasks of a
    barrier stage, and every other operation is built on its `alltoall`.
    """

    rank, size = 0, 1

    def alltoall(self, parts: Sequence[Array]) -> list[Array]:
        """Send `parts[i]` to rank i, and return what the other ranks sent to this one.

        The result has `size - 1` arrays in rank order, each flat and read-only.
        """
        return []

    def allgather(self, array: Array) -> list[Array]:
        """Return every rank's array, this one's included, flattened and in rank order."""
        others = self.alltoall([array] * self.size)
        return [*others[: self.rank], array.ravel(), *others[self.rank :]]

    def allreduce(self, array: Array) -> Array:
        """Return the sum of every rank's array, in the shape of `array`.

        Every rank adds in the same order, so all of them get the same bits.
        """
        if self.size <= 2 or array.nbytes < _MIN_BYTES_TO_SPLIT:
            return np.sum(self.allgather(array), axis=0).reshape(array.shape)
        # Each rank adds up one slice, so that memory and traffic do not grow with the ranks.
        parts = np.array_split(array.ravel(), self.size)
        received = self.alltoall(parts)
        received.insert(self.rank, parts[self.rank])
        return np.concatenate(self.allgather(np.sum(received, axis=0))).reshape(array.shape)

    def broadcast(self, array: Array) -> Array:
        """Return the array of rank 0, in the shape of `array`.

        Use it for a decision that must be the same everywhere, though CPUs may round differently.
        """
        return self.allgather(array)[0].reshape(array.shape)

    def any(self, flag: bool) -> bool:
        """Return whether `flag` is true on any rank."""
        return bool(self.allreduce(np.array([flag])).any())
