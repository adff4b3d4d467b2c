"""This module turns matrices into Arrow arrays that Spark reads as Vectors or as arrays."""

import numpy as np
import pyarrow as pa

from sparkml_course.numerics.matrices import Array, Matrix, is_dense


def list_array(x: Array) -> pa.Array:
    """Return a (rows, width) array as an Arrow array of lists, one for each row."""
    rows, width = x.shape
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * width, x.ravel())


def vector_array(x: Matrix) -> pa.Array:
    """Return a dense or CSR matrix as Arrow structs in the layout of `VectorUDT`."""
    rows, width = x.shape
    if is_dense(x):
        parts = [pa.nulls(rows, pa.int32()), pa.nulls(rows, pa.list_(pa.int32())), list_array(x)]
    else:
        starts, indices = x.indptr.astype(np.int32), x.indices.astype(np.int32)
        lists = (pa.ListArray.from_arrays(starts, part) for part in (indices, x.data))
        parts = [np.full(rows, width, np.int32), *lists]
    type_codes = np.full(rows, is_dense(x), np.int8)
    return pa.StructArray.from_arrays([type_codes, *parts], ["type", "size", "indices", "values"])
