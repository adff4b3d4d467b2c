"""This module holds the decorators that compile functions with Numba, and intrinsics for them.

Every compiled function in the package uses one of these decorators. Some of their options are
private to Numba. Those affect only speed, so any that a later Numba refuses is left out.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from sparkml_course.numerics.jit_cache import attach_cache


def jit(function: Callable[..., Any], **speed_options: Any) -> Callable[..., Any]:
    """Compile a function on first use, and keep its machine code on disk if a folder is writable.

    Send executors a Python function that calls the compiled one, never the compiled one itself:
    pickling loses its machine code.
    """
    wanted = {"no_cfunc_wrapper": True, **speed_options}
    options = {name: value for name, value in wanted.items() if _numba_accepts(name, value)}
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    attach_cache(dispatcher)
    return dispatcher


@cache
def _numba_accepts(option: str, value: Any) -> bool:
    """Tell whether Numba takes an option. It would not object by itself until the first call."""
    try:
        from numba.core.compiler import Flags

        probe = numba.njit(**{option: value})(lambda: None)
        probe.targetdescr.options.parse_as_flags(Flags(), {option: value})
    except Exception:  # the probe uses private parts too, and it is always safe to say no
        return False
    return True


def jit_no_alloc(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that allocates nothing, so that it need not count array references."""
    return jit(function, _nrt=False)


def jit_inner(function: Callable[..., Any], **speed_options: Any) -> Callable[..., Any]:
    """Compile like `jit_no_alloc` a function that only other compiled functions may call.

    It gets no entry point for Python, which is slow to compile.
    """
    return jit(function, _nrt=False, no_cpython_wrapper=True, **speed_options)


def jit_inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile like `jit_inner`, and inline the function, where a call would outweigh the work."""
    return jit_inner(function, forceinline=True)


def jit_in_caller(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function only as part of its caller, which suits one with large callees.

    Numba optimises all of a function's callees again, so every level of calls adds their cost.
    """
    return jit_inner(function, inline="always")


def jitable(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let compiled functions call a small function of numbers, which Python runs as it is."""
    return register_jitable(error_model="numpy")(function)


def read_only(array: Any) -> Any:
    """Return a read-only view of an array.

    Numba compiles separately for writable and read-only arrays, and memory-mapped arrays are
    read-only. Passing every array this way makes a function compile only once.
    """
    view = array.view()
    view.flags.writeable = False
    return view


# A loop prefetches the memory for the random index that lies this many entries ahead.
LOOKAHEAD = 64


def _element_address(
    context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any
) -> Any:
    """Return a pointer into the first argument, an array, at the flat index in the second."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointee.as_pointer())


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start loading the element at a flat `index` of a contiguous array into the CPU cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element_address(context, builder, signature, arguments, cgutils.int8_t)
        flag = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # read, high locality, data
        return context.get_dummy_value()

    return numba.void(array, numba.int64), generate


@intrinsic
def fill_zeros(_: Any, array: Any) -> Any:
    """Set a contiguous array to zero, several times as fast as assigning to a slice of it does."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        parts = context.make_array(array)(context, builder, arguments[0])
        cgutils.memset(builder, parts.data, builder.mul(parts.nitems, parts.itemsize), 0)
        return context.get_dummy_value()

    return (numba.void(array), generate) if array.layout == "C" else None


@intrinsic
def add_vector(_: Any, array: Any, index: Any, values: Any) -> Any:
    """Add a tuple of int64 values to the elements from `index` on, in one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(64), values.count)
        vector = vector_type(ir.Undefined)
        for position, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            vector = builder.insert_element(vector, value, ir.IntType(32)(position))
        address = _element_address(context, builder, signature, arguments, vector_type)
        builder.store(builder.add(builder.load(address, align=8), vector), address, align=8)
        return context.get_dummy_value()

    return numba.void(array, numba.int64, values), generate


@intrinsic
def load_word(_: Any, array: Any, index: Any) -> Any:
    """Return four bytes of an array from `index` on, the first lowest, in one load."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element_address(context, builder, signature, arguments, ir.IntType(32))
        return builder.zext(builder.load(address, align=1), ir.IntType(64))

    return numba.int64(array, numba.int64), generate


@intrinsic
def select_or_zero(_: Any, condition: Any, number: Any) -> Any:
    """Return `number if condition else 0` without a branch, for an unpredictable condition."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(64)
        # Empty inline assembly hides the mask from LLVM, which would turn it into a branch.
        mask = builder.sext(arguments[0], word)
        hidden = builder.asm(ir.FunctionType(word, [word]), "", "=r,0", [mask], side_effect=False)
        return builder.and_(hidden, arguments[1])

    return numba.int64(numba.boolean, numba.int64), generate


@intrinsic
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return numba.int64(numba.int64), generate
