"""These tests check the disk cache of compiled code, and guard our use of Numba's private parts."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import sparkml_course
from sparkml_course.numerics import jit as jit_module
from sparkml_course.numerics import jit_cache
from sparkml_course.numerics.jit import jit, jit_inline, jit_inner, jit_no_alloc

ROOT = Path(sparkml_course.__file__).parents[1]

# Each function of `main` depends on another module in one way. Its caller is defined first.
PACKAGE = {
    "__init__": "",
    "constants": """
import numpy as np
from typing import NamedTuple
OFFSET = 1
FACTOR = 2
TABLE = np.array([3, 0])
class Pair(NamedTuple):
    first: int; second: int
""",
    "leaves": """
import numba
from numba.extending import intrinsic
from sparkml_course.numerics.jit import jit_inline
from demo.constants import OFFSET
@jit_inline
def leaf(x):
    return x + 10
@jit_inline
def add_offset(x):
    return x + OFFSET
def _generate(context, builder, signature, arguments):
    return builder.add(arguments[0], arguments[0].type(20))
@intrinsic
def add_constant(_, x):
    return numba.int64(numba.int64), _generate
""",
    "main": """
from sparkml_course.numerics.jit import jit, jit_inner
from demo import constants
from demo.constants import TABLE
from demo.leaves import add_constant, add_offset, leaf
@jit
def callee(x):
    return _defined_later(x)
@jit_inner
def _defined_later(x):
    return leaf(x)
@jit
def constant(x):
    return add_offset(x)
@jit
def attribute(x):
    return constants.FACTOR + x
@jit
def array(x):
    return TABLE[x]
@jit
def intrinsic(x):
    return add_constant(x)
@jit
def field(pair):
    return pair.first
@jit
def recursive(x):
    return 7 if x > 2 else recursive(x + 1)
""",
}
RESULTS = {
    "callee": 10,
    "constant": 1,
    "attribute": 2,
    "array": 3,
    "intrinsic": 20,
    "field": 4,
    "recursive": 7,
}
PROGRAM = """
import json, sys
from demo import constants, main
functions = {name: getattr(main, name) for name in sys.argv[1:]}
results = {n: f(constants.Pair(4, 5) if n == "field" else 0) for n, f in functions.items()}
print(json.dumps([results, [n for n, f in functions.items() if not f.stats.cache_hits]]))
"""


def run_python(program, *arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if "NUMBA_" not in name}
    # Python's own cache would miss an edit of the same length within the same second.
    command = [sys.executable, "-B", "-P", "-c", program, *arguments]
    environment = inherited | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


class Demo:
    """A demo is a small package of compiled functions, which runs in fresh processes."""

    def __init__(self, root):
        self.root, self.site, self.stderr = root, root / "site", ""
        self.cache = self.site / "demo/__pycache__"
        (root / "tmp").mkdir()
        (self.site / "demo").mkdir(parents=True)
        for name, source in PACKAGE.items():
            (self.site / f"demo/{name}.py").write_text(source)

    def edit(self, module, old, new):
        path = self.site / f"demo/{module}.py"
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def run(self, *names, path=None, prelude="", **environment):
        """Return each function's result, and the names of those that had to be compiled."""
        defaults = {
            "PYTHONPATH": f"{path or self.site}{os.pathsep}{ROOT}",
            "XDG_CACHE_HOME": self.root / "home",
            "TMPDIR": self.root / "tmp",
        }
        output, self.stderr = run_python(prelude + PROGRAM, *names, **defaults | environment)
        return tuple(output)


@pytest.fixture
def demo(tmp_path):
    return Demo(tmp_path)


def test_an_edit_in_another_file_recompiles_exactly_what_depends_on_it(demo):
    assert demo.run(*RESULTS, PYTHONHASHSEED=1) == (RESULTS, list(RESULTS))
    assert demo.stderr == ""
    demo.edit("main", "from demo import constants", "# A comment.\nfrom demo import constants")
    assert demo.run(*RESULTS, PYTHONHASHSEED=2) == (RESULTS, [])
    file_count = len(list(demo.cache.iterdir()))

    demo.edit("leaves", "x + 10", "x + 11")
    demo.edit("constants", "FACTOR = 2", "FACTOR = 8")
    demo.edit("constants", "[3, 0]", "[9, 0]")
    expected = RESULTS | {"callee": 11, "attribute": 8, "array": 9}
    assert demo.run(*RESULTS) == (expected, ["callee", "attribute", "array"])
    assert len(list(demo.cache.iterdir())) == file_count  # the superseded files are gone

    demo.edit("constants", "OFFSET = 1", "OFFSET = 6")
    demo.edit("leaves", "type(20)", "type(21)")
    demo.edit("constants", "first: int; second: int", "second: int; first: int")
    expected |= {"constant": 6, "intrinsic": 21, "field": 5}
    assert demo.run(*RESULTS) == (expected, ["constant", "intrinsic", "field"])


def test_a_zip_is_cached_wherever_it_lies_and_an_upgrade_is_noticed(demo):
    def zipped(name):
        return shutil.make_archive(demo.root / name, "zip", demo.site)

    # This package goes into the zip too, as it does with --py-files.
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "sparkml_course", demo.site / "sparkml_course", ignore=ignored)
    assert demo.run("callee", path=zipped("first")) == ({"callee": 10}, ["callee"])
    assert demo.run("callee", path=zipped("second")) == ({"callee": 10}, [])
    demo.edit("leaves", "x + 10", "x + 11")
    assert demo.run("callee", path=zipped("first")) == ({"callee": 11}, ["callee"])
    assert list(demo.root.glob("home/sparkml-course/compiled/*.nbi"))


def test_a_read_only_install_with_no_home_uses_only_a_private_temporary_folder(demo):
    # A file in a folder's place stops even root from writing there.
    demo.cache.touch()
    (demo.root / "home").touch()
    assert demo.run("array") == ({"array": 3}, ["array"])
    assert demo.run("array") == ({"array": 3}, [])
    (folder,) = demo.root.glob("tmp/sparkml-course-compiled-*")
    folder.chmod(0o777)
    assert demo.run("array") == ({"array": 3}, ["array"])
    assert demo.stderr == ""


def test_damaged_files_are_replaced(demo):
    demo.run("array", "attribute")
    for pattern in "*.array.*.nbi", "*.attribute.*.nbc":
        (path,) = demo.cache.glob(pattern)
        path.write_bytes(path.read_bytes()[:20])
    expected = {"array": 3, "attribute": 2}
    assert demo.run(*expected) == (expected, list(expected))
    assert demo.run(*expected) == (expected, [])


def test_the_key_holds_when_the_user_chooses_numbas_locator(demo):
    chosen = {"NUMBA_CACHE_LOCATOR_CLASSES": "InTreeCacheLocator"}
    assert demo.run("array", **chosen) == ({"array": 3}, ["array"])
    demo.edit("constants", "[3, 0]", "[9, 0]")
    assert demo.run("array", **chosen) == ({"array": 9}, ["array"])


def test_the_packages_own_keys_are_the_same_in_every_process():
    program = """
import importlib, json, pathlib, sys
from numba.extending import is_jitted
from sparkml_course.numerics.fingerprint import fingerprint
root, keys = pathlib.Path(sys.argv[1]), {}
for path in sorted(root.glob("sparkml_course/**/*.py"), reverse=sys.argv[2] == "reversed"):
    if "@jit" in path.read_text():
        module = importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts))
        for name, value in vars(module).items():
            if is_jitted(value):
                keys[f"{module.__name__}.{name}"] = fingerprint(value)
print(json.dumps(keys))
"""
    first, second = (
        run_python(program, ROOT, order, PYTHONPATH=ROOT, PYTHONHASHSEED=seed)[0]
        for seed, order in enumerate(["sorted", "reversed"])
    )
    assert len(set(first.values())) > 50
    assert first == second


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    """Keep this test's machine code apart, since Numba cannot show the IR of cached code."""
    monkeypatch.setattr(jit_cache, "_writable_folder", lambda source: tmp_path)
    return tmp_path


def swap_arrays(x, y):
    """Rebind arrays in a loop, where Numba cannot optimise its reference counting away."""
    for _ in range(len(x)):
        x, y = (y, x) if x[0] > y[0] else (x[:], y)
    return x[-1]


def llvm_of(decorator):
    compiled, signature = decorator(swap_arrays), (numba.float64[::1],) * 2
    compiled.compile(signature)
    return compiled.inspect_llvm(signature)


def test_no_alloc_functions_count_no_references(cache_folder):
    assert "call void @NRT_decref" in llvm_of(jit)
    assert "call void @NRT_" not in llvm_of(jit_no_alloc)


def test_unused_entry_points_are_not_compiled(cache_folder):
    ordinary, ours = llvm_of(numba.njit), llvm_of(jit_no_alloc)
    assert "@cfunc." in ordinary
    assert "@cfunc." not in ours
    assert "@_ZN7cpython" in ours
    assert "@_ZN7cpython" not in llvm_of(jit_inner)


def test_inline_functions_are_always_inlined(cache_folder):
    assert "alwaysinline" in llvm_of(jit_inline)
    assert "alwaysinline" not in llvm_of(jit_inner)


# Each prelude makes Numba behave as a later release might.
REFUSES_WHEN_COMPILING = """
from numba.core.options import TargetOptions
apply = TargetOptions._apply
def refuse(self, flags, options):
    if options.get("error_model") or len(options) == 1:  # ours, and not Numba's own functions
        if refused := options.keys() & PRIVATE:
            raise KeyError(refused)
    apply(self, flags, options)
TargetOptions._apply = refuse
"""
REFUSES_WHEN_DECORATING = """
njit = numba.njit
def refuse(*arguments, **options):
    if refused := options.keys() & PRIVATE:
        raise TypeError(refused)
    return njit(*arguments, **options)
numba.njit = refuse
"""
IGNORES = """
njit = numba.njit
numba.njit = lambda *a, **options: njit(*a, **{k: options[k] for k in options.keys() - PRIVATE})
"""


@pytest.mark.parametrize(
    "change",
    [REFUSES_WHEN_COMPILING, REFUSES_WHEN_DECORATING, IGNORES],
    ids=["refused when compiling", "refused when decorating", "ignored"],
)
def test_the_product_is_correct_without_the_private_options(change, tmp_path):
    program = f"""
import json, numba, numpy as np
PRIVATE = {{"_nrt", "no_cpython_wrapper", "no_cfunc_wrapper", "forceinline"}}
{change}
from sparkml_course.models.neighbors.core import index
rows = np.array([[0.0], [5.0], [2.0]])
distances, indices = index.NeighborIndex(rows, "euclidean").search(np.array([[4.0]]), 2)
options = index._insert_neighbor.targetoptions.keys() & PRIVATE
print(json.dumps([distances.tolist(), indices.tolist(), list(options)]))
"""
    output, _ = run_python(program, PYTHONPATH=ROOT, NUMBA_CACHE_DIR=tmp_path)
    assert output == [[[1, 2]], [[1, 2]], []]


def test_an_option_that_numba_does_not_know_is_left_out(cache_folder):
    with pytest.raises(KeyError, match="Unrecognized options"):
        numba.njit(unknown=True)(swap_arrays)(np.ones(1), np.ones(1))
    assert jit(swap_arrays, unknown=True)(np.ones(1), np.zeros(1)) == 0


@pytest.mark.parametrize("change", ["class removed", "hook ignored"])
def test_functions_run_uncached_if_numbas_cache_changes(change, cache_folder, monkeypatch):
    if change == "class removed":
        monkeypatch.delattr("numba.core.caching.CompileResultCacheImpl")
    else:
        monkeypatch.setattr("numba.core.caching.CacheImpl.filename_base", "chosen-by-numba")
    with pytest.warns(RuntimeWarning, match="cannot be cached"):
        assert jit(swap_arrays)(np.ones(1), np.zeros(1)) == 0
    assert not list(cache_folder.iterdir())


def test_functions_run_if_a_dispatcher_has_no_cache_to_replace(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    jit_module._numba_accepts.cache_clear()
    try:
        assert jit_no_alloc(swap_arrays) is swap_arrays
    finally:
        jit_module._numba_accepts.cache_clear()
