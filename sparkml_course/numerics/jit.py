"""The one way that kernels are compiled."""

import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile on first use, and keep the machine code on disk where a folder is writable.

    Ship plain functions that call a kernel, never the kernel: pickling loses its machine code.
    """
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # the install is read-only, and there is no home
        if not (folder := _own_temporary_folder()) or folder == numba.config.CACHE_DIR:
            return numba.njit(**options)(function)
        numba.config.CACHE_DIR = os.environ["NUMBA_CACHE_DIR"] = folder
        return jit(function, **options)


def _own_temporary_folder() -> str | None:
    """The cache holds code, so nobody else may be able to write there."""
    try:
        folder = Path(tempfile.gettempdir(), f"sparkml-course-kernels-{os.getuid()}")
        folder.mkdir(0o700, exist_ok=True)
        found = folder.lstat()
    except OSError, AttributeError:
        return None
    return (
        str(folder)
        if (found.st_uid, found.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700)
        else None
    )


def jit_no_alloc(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that allocates nothing, and so need not count references to its arrays."""
    return jit(function, _nrt=False)


def jit_inner(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """A lean kernel that only kernels may call. An entry from Python is slow to compile."""
    return jit(function, _nrt=False, no_cpython_wrapper=True, **options)


def jit_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """An inner kernel where a call would cost more than the work."""
    return jit_inner(function, forceinline=True)


def read_only(array: Any) -> Any:
    """A read-only view. Mapped arrays are read-only, and a kernel compiles once for each form."""
    view = array.view()
    view.flags.writeable = False
    return view


# How many entries ahead a kernel asks for the memory that a random index will need.
LOOKAHEAD = 64


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    """Of an element of the first argument, which the second counts flat."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointee.as_pointer())


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """In a kernel, start loading element `index` of a contiguous array, counted flat."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, cgutils.int8_t)
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, keep close, data
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate


@intrinsic
def add_vector(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Add a tuple of int64 to the elements from `index` on, in one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.IntType(64), lanes.count)
        vector = kind(ir.Undefined)
        for place, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            vector = builder.insert_element(vector, value, ir.IntType(32)(place))
        address = _address(context, builder, signature, arguments, kind)
        builder.store(builder.add(builder.load(address, align=8), vector), address, align=8)
        return context.get_dummy_value()

    return numba.void(array, numba.int64, lanes), generate


@intrinsic
def load_word(_: Any, array: Any, index: Any) -> Any:
    """Four bytes of an array from `index` on, the first lowest, in one load."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, ir.IntType(32))
        return builder.zext(builder.load(address, align=1), ir.IntType(64))

    return numba.int64(array, numba.int64), generate


@intrinsic
def select_or_zero(_: Any, condition: Any, number: Any) -> Any:
    """`number if condition else 0` without a branch, for a condition that no CPU could predict."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        # An instruction of nothing hides the mask from LLVM, which would make a branch of it.
        mask = builder.sext(arguments[0], word)
        hidden = builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [mask], side_effect=False)
        return builder.and_(hidden, arguments[1])

    return numba.int64(numba.boolean, numba.int64), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """The place of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return numba.int64(numba.int64), generate
