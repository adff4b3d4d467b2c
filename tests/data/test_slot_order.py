"""A model refuses slots and levels that its metadata puts in another order than in training."""

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pyspark.ml import Pipeline
from pyspark.ml.feature import OneHotEncoder, StringIndexer, VectorAssembler

from sparkml_course.classification import LogisticRegression, NaiveBayes
from sparkml_course.errors import InputError
from sparkml_course.feature import Nystroem
from sparkml_course.regression import BaggingRegressor, DecisionTreeRegressor, LinearRegression
from tests.conformance.test_conformance import every_estimator, may_warn
from tests.support import column_of


@pytest.fixture(scope="module")
def rows(spark):
    values = [(i % 7, i % 5, "xyz"[i % 3], float(i % 7 > 2), i) for i in range(60)]
    return spark.createDataFrame(values, ["a", "b", "kind", "label", "row"]).coalesce(1)


def assembled(rows, *names):
    return VectorAssembler(inputCols=list(names), outputCol="features").transform(rows)


@pytest.fixture(scope="module")
def indexed(rows):
    """Return the rows with `index` and its one-hot `hot`, under two orders of the levels."""

    def under(order):
        indexer = StringIndexer(inputCol="kind", outputCol="index", stringOrderType=order)
        stages = [indexer, OneHotEncoder(inputCol="index", outputCol="hot")]
        return Pipeline(stages=stages).fit(rows).transform(rows)

    return under("alphabetAsc"), under("alphabetDesc")


@may_warn
@every_estimator
def test_another_order_is_refused_and_other_names_are_not(indexed, stage_type):
    rows, reindexed = indexed
    model = stage_type().fit(assembled(rows, "a", "b", "index"))
    with pytest.raises(InputError, match="'features' has 'b' before 'a'"):
        model.transform(assembled(rows, "b", "a", "index"))
    with pytest.raises(InputError, match="Slot 'index' of column 'features' has 'x' at index 2"):
        model.transform(assembled(reindexed, "a", "b", "index"))
    renamed = assembled(rows.withColumnsRenamed({"a": "c", "b": "a"}), "c", "a", "index")
    assert "prediction" in model.transform(renamed).columns


def test_renamed_and_unnamed_slots_score_as_before(rows):
    data = assembled(rows, "a", "b")
    model = LinearRegression().fit(data)
    renamed = assembled(rows.withColumnsRenamed({"a": "c", "b": "d"}), "c", "d")
    for other in renamed, data.withMetadata("features", {}):
        assert_array_equal(column_of(model.transform(other)), column_of(model.transform(data)))


@pytest.mark.parametrize("names", [{"featureCols": ["a", "index"]}, {"featuresCol": "hot"}])
def test_a_saved_model_knows_its_levels(indexed, tmp_path, names):
    DecisionTreeRegressor(**names).fit(indexed[0]).save(str(tmp_path / "model"))
    model = DecisionTreeRegressor._model_type.load(str(tmp_path / "model"))
    assert model.transform(indexed[0]).count() == 60
    if "featuresCol" in names:  # (x, y) against (z, y): y keeps its index, and nothing can tell
        indexer = StringIndexer(inputCol="kind", outputCol="index")
        fewer = indexed[0].drop("index", "hot").where("kind != 'x'")
        encoder = OneHotEncoder(inputCol="index", outputCol="hot", dropLast=False)
        other = Pipeline(stages=[indexer, encoder]).fit(fewer).transform(fewer)
    else:
        other = indexed[1]
    with pytest.raises(InputError, match="Use the same fitted indexer"):
        model.transform(other)


def test_other_readers_of_a_models_columns_check_the_order(rows, indexed):
    data, swapped = assembled(rows, "a", "b"), assembled(rows, "b", "a")
    bayes, raw = NaiveBayes().fit(data), NaiveBayes(featureCols=["a", "b"]).fit(rows)
    for call in (
        lambda: bayes.update(swapped),
        lambda: bayes.evaluate(swapped).accuracy,
        lambda: bayes.predict(pd.Series({"b": 1.0, "a": 2.0})),
        lambda: Nystroem(numComponents=5).fit(data).transform(swapped),
        lambda: raw.setFeatureCols(["b", "a"]).transform(rows),
    ):
        with pytest.raises(InputError, match="has 'b' before 'a'"):
            call()
    model = LogisticRegression(featureCols=["a"], labelCol="index").fit(indexed[0])
    with pytest.raises(InputError, match="Label column 'index' has 'x' at index 2"):
        model.evaluate(indexed[1])


def test_a_member_knows_the_levels_of_its_own_slots(indexed):
    bagging = BaggingRegressor(estimator=LinearRegression(), featureFraction=0.6)
    members = bagging.fit(assembled(indexed[0], "a", "b", "index")).models
    member = next(model for model in members if "index" in model.featureNames)
    assert len(member.featureNames) < 3
    assert member.transform(assembled(indexed[0], *member.featureNames)).count() == 60
    with pytest.raises(InputError, match="Slot 'index'"):
        member.transform(assembled(indexed[1], *member.featureNames))
