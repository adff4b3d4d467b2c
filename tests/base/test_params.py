"""Signatures, docstrings and the advice for other libraries' names follow from the declarations."""

import inspect
import pydoc
import subprocess
import sys

import pytest
from pyspark import cloudpickle
from pyspark.ml.param.shared import HasInputCol

from docsite.public_api import MODULES, public_names
from sparkml_course import classification, regression
from sparkml_course.base.checks import Number, OneOf, OneOrSeveral
from sparkml_course.base.foreign_params import FOREIGN_PARAMS
from sparkml_course.base.params import DeclaredParams, TypedParam, declare
from sparkml_course.classification import GBTClassifier, LogisticRegression, RandomForestClassifier
from tests.support import ROOT

STAGES = [
    value
    for module in MODULES
    if module != "extending"
    for value in public_names(module).values()
    if isinstance(value, type) and issubclass(value, DeclaredParams)
]


@pytest.mark.parametrize("stage_type", STAGES, ids=lambda stage_type: stage_type.__name__)
def test_signatures_and_docstrings_agree_with_the_params(stage_type):
    stage = stage_type()
    defaults = {param.name: stage._defaultParamMap.get(param) for param in stage.params}
    for function in (stage_type, stage.__init__, stage.setParams):
        keywords = inspect.signature(function).parameters.values()
        assert {keyword.name: keyword.default for keyword in keywords} == defaults
        assert {keyword.kind for keyword in keywords} == {inspect.Parameter.KEYWORD_ONLY}
    doc = " ".join(stage_type.__doc__.split())
    for param in stage.params:
        text = " ".join(param.doc.split())
        assert f" {param.name} : " in doc
        assert text in doc
        setter = getattr(stage, f"set{param.name[0].upper()}{param.name[1:]}")
        if hasattr(setter, "param"):
            assert text in " ".join(setter.__doc__.split())


def test_help_shows_types_defaults_and_allowed_values():
    shown = pydoc.render_doc(GBTClassifier, renderer=pydoc.plaintext)
    assert shown.count("maxIter: int = 100") == 3  # the class, __init__ and setParams
    assert "maxLeaves : int | None, default=None" in shown
    assert "setMaxIter(self, value: int) -> typing.Self" in shown
    assert "getMaxIter(self) -> int" in shown
    assert "Allowed: at least 1 and at most 1000000." in " ".join(GBTClassifier.__doc__.split())


def test_the_family_comes_first_and_columns_last():
    names = list(inspect.signature(GBTClassifier).parameters)
    assert names.index("maxBins") < names.index("seed") < names.index("labelCol")
    is_column = [name.endswith(("Col", "Cols")) for name in names]
    assert is_column == sorted(is_column)


@pytest.mark.parametrize(
    ("check", "allowed"),
    [
        (Number(), ""),
        (Number(0), "at least 0"),
        (Number(0, 0.5, above_low=True), "above 0 and at most 0.5"),
        (OneOrSeveral(OneOf("a", "b")), "'a', 'b', or a list of such values"),
        (OneOrSeveral(str), ""),
    ],
)
def test_a_check_says_what_it_allows(check, allowed):
    assert check.allowed == allowed


def test_a_subclass_is_documented_and_pickles_by_value():
    class Mine(GBTClassifier, HasInputCol):
        """This is a user's stage."""

        width: TypedParam[int] = declare(default=3, check=Number(1, whole=True), doc="It is wide.")
        unresolved: TypedParam[Missing] = declare(default=None, check=str, doc="")  # noqa: F821
        bare = declare(default="a", check=str, doc="It has no annotation.")

    names = list(inspect.signature(Mine).parameters)
    assert names[:3] == ["width", "unresolved", "bare"]
    assert "inputCol" in names
    assert Mine.setWidth.__qualname__.endswith("Mine.setWidth")
    code = """if True:
        import inspect, pickle, sys
        stage = pickle.load(sys.stdin.buffer)
        assert stage.getWidth() == 4
        assert type(stage)(width=5).setParams(maxIter=2).setBare("b").getWidth() == 5
        assert "width: int = 3" in str(inspect.signature(type(stage)))
        assert type(stage).__doc__.count("width : int, default=3") == 1
    """
    pickled = cloudpickle.dumps(Mine(width=4))
    subprocess.run([sys.executable, "-c", code], input=pickled, cwd=ROOT, timeout=200, check=True)


def test_a_hand_written_constructor_is_kept_and_inherited():
    class Shallow(GBTClassifier):
        def __init__(self, depth, **values):
            super().__init__(maxDepth=depth, **values)

    class Child(Shallow):
        pass

    assert list(inspect.signature(Child).parameters) == ["depth", "values"]
    assert Child(2, maxIter=3).getMaxDepth() == 2


def test_a_stage_needs_no_docstring():
    class Undocumented(GBTClassifier):
        pass

    assert Undocumented.__doc__.startswith("Parameters\n")


@pytest.mark.parametrize(
    ("stage_type", "name", "advice"),
    [
        (GBTClassifier, "n_estimators", "Use maxIter."),
        (classification.AdaBoostClassifier, "n_estimators", "Use maxIter."),
        (RandomForestClassifier, "n_estimators", "Use numTrees."),
        (regression.BaggingRegressor, "n_estimators", "Use numEstimators."),
        (regression.GBTRegressor, "learning_rate", "Use stepSize."),
        (GBTClassifier, "min_child_weight", "Use minInstancesPerNode. It counts rows"),
        (GBTClassifier, "reg_alpha", "Leaf values have only an L2 penalty"),
        (LogisticRegression, "random_state", "Use seed."),
        # These stages have no counterpart, though a linear model has a maxIter.
        (LogisticRegression, "n_estimators", "Choose from"),
        (RandomForestClassifier, "learning_rate", "Choose from"),
        (RandomForestClassifier, "reg_alpha", "Choose from"),
        (regression.GBTRegressor, "scale_pos_weight", "Choose from"),
    ],
)
def test_another_librarys_name_gets_advice(stage_type, name, advice):
    with pytest.raises(TypeError, match=f"has no Param '{name}'. {advice}"):
        stage_type(**{name: 5})


def test_every_row_of_the_table_is_some_stages_advice():
    errors = set()
    rows = [row for group in FOREIGN_PARAMS.values() for row in group]
    foreign = {name for names, _, _ in rows for name in names.split()}
    for stage in (stage_type() for stage_type in STAGES if hasattr(stage_type, "fit")):
        for name in foreign - {param.name for param in stage.params}:
            with pytest.raises(TypeError) as raised:
                stage.setParams(**{name: 1})
            errors.add(str(raised.value).partition("has no Param ")[2])
    for names, ours, note in rows:
        for name in names.split():
            assert " ".join(filter(None, [f"'{name}'.", ours and f"Use {ours}.", note])) in errors
