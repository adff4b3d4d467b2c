"""The unit of work of every algorithm: some thousands of rows as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.matrices import Array, Matrix, stack_rows


@dataclass(frozen=True)
class Block:
    x: Matrix  # rows x features
    y: Array  # class numbers, or rows x outputs for regression
    w: Array
    key: Array  # uint64 per row, from its id or position: the source of random draws

    def take(self, rows: Array) -> Block:
        return Block(self.x[rows], self.y[rows], self.w[rows], self.key[rows])


def concatenate(blocks: Sequence[Block]) -> Block:
    return Block(
        stack_rows([block.x for block in blocks]),
        np.concatenate([block.y for block in blocks]),
        np.concatenate([block.w for block in blocks]),
        np.concatenate([block.key for block in blocks]),
    )
