"""This module hashes row keys into random draws, and row contents into checksums."""

from typing import Any

import numpy as np

from sparkml_course.numerics.jit import jit, jit_no_alloc
from sparkml_course.numerics.matrices import Array, Matrix, is_dense

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_XXHASH_PRIMES = np.array(
    [
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
    ],
    np.uint64,
)


def mix(words: Array) -> Array:
    """Apply the SplitMix64 finaliser, so that every bit of a uint64 affects every output bit."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


mix_word = jit_no_alloc(mix)  # for one word at a time, inside compiled functions


@jit_no_alloc
def draw(key: int, number: int) -> Any:
    """Return the `number`th random draw of a key, as 63 bits. Compiled functions call this."""
    word = mix_word(np.uint64(key) + np.uint64(number + 1) * _GOLDEN)
    return np.int64(word >> np.uint64(1))


def uniform(keys: Array, seed: int) -> Array:
    """Return a draw in [0, 1) for each key, the same in every process and every pass."""
    stream = mix(np.array([seed % 2**64], np.uint64) + _GOLDEN)
    return (mix(keys * _GOLDEN + stream) >> np.uint64(11)) * 2.0**-53


def xxhash64(seed: int, words: Array) -> Array:
    """Return Spark SQL's `xxhash64(seed, word)`, so that the JVM and Python can draw alike."""
    return _xxhash_word(words, _xxhash_word(np.array([seed % 2**64], np.uint64), np.uint64(42)))


def _xxhash_word(words: Array, state: Any) -> Array:
    def rotate_left(bits: Array, count: int) -> Array:
        return (bits << np.uint64(count)) | (bits >> np.uint64(64 - count))

    p1, p2, p3, p4, p5 = _XXHASH_PRIMES
    bits = rotate_left(rotate_left(words * p2, 31) * p1 ^ (state + p5 + np.uint64(8)), 27) * p1 + p4
    bits = (bits ^ (bits >> np.uint64(33))) * p2
    bits = (bits ^ (bits >> np.uint64(29))) * p3
    return bits ^ (bits >> np.uint64(32))


def hash_rows(x: Matrix) -> Array:
    """Return a uint64 for each row. Zeros add nothing, so dense and sparse rows hash alike."""
    if is_dense(x):
        return _hash_dense(x.view(np.uint64))
    return _hash_sparse(x.data.view(np.uint64), x.indices, x.indptr)


@jit
def _hash_value(bits: np.uint64, column: int) -> np.uint64:
    return (bits ^ (bits >> np.uint64(32))) * np.uint64(2 * column + 1)


@jit
def _hash_dense(bits: Array) -> Array:
    hashes = np.empty(len(bits), np.uint64)
    for row in range(len(bits)):
        total = np.uint64(0)
        for column in range(bits.shape[1]):
            total += _hash_value(bits[row, column], column)
        hashes[row] = total
    return hashes


@jit
def _hash_sparse(bits: Array, indices: Array, indptr: Array) -> Array:
    hashes = np.empty(len(indptr) - 1, np.uint64)
    for row in range(len(hashes)):
        total = np.uint64(0)
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            total += _hash_value(bits[entry], indices[entry])
        hashes[row] = total
    return hashes
