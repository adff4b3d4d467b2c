"""This module defines `Block`, the encoded form of the rows that most algorithms compute on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparkml_course.numerics.matrices import Array, Matrix, stack_rows


@dataclass(frozen=True)
class Block:
    """A block holds some thousands of rows as arrays, with features and labels as numbers."""

    # (rows, features), dense or CSR
    x: Matrix
    # (rows,) class numbers, or (rows, outputs) for regression
    y: Array
    # (rows,) weights
    w: Array
    # (rows,) uint64, from each row's id or position; every random draw hashes it
    key: Array

    def take(self, rows: Array) -> Block:
        """Return the block of the rows at these indices."""
        return Block(self.x[rows], self.y[rows], self.w[rows], self.key[rows])


def concatenate(blocks: Sequence[Block]) -> Block:
    """Return one block with the rows of all these blocks, in order."""
    return Block(
        stack_rows([block.x for block in blocks]),
        np.concatenate([block.y for block in blocks]),
        np.concatenate([block.w for block in blocks]),
        np.concatenate([block.key for block in blocks]),
    )
