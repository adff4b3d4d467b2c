"""These tests boost on checked samples under the distributed executions, in local mode."""

import pytest
from pyspark import TaskContext

from sparkml_course.models.trees.core.boosting import sample_size, sampled_rows, sampling
from sparkml_course.regression import GBTRegressionModel, GBTRegressor
from sparkml_course.tuning import CrossValidator
from tests.support import assert_same_trees, frame, problem, sample_from, staged_files

pytestmark = pytest.mark.usefixtures("leaves_nothing_behind")
ROWS = 12_000


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *problem(ROWS, 3, classes=0), partitions=5)


@pytest.fixture(autouse=True)
def small_samples(monkeypatch):
    sample_from(monkeypatch, 2000)
    monkeypatch.setattr(sample_size, "_MIN_ROUNDS", 2)


def check_against_local(data, execution, **params):
    """Check that two samples give the model of a local fit, on other partitions and without ids."""
    estimator = GBTRegressor(maxIter=4, stepSize=0.5, maxDepth=1)
    model = estimator.copy().setParams(execution=execution, **params).fit(data)
    local = estimator.setExecution("local").fit(data.repartition(3))
    assert model.fitReport.execution == execution
    assert max(model.fitReport.sampleSizes) < ROWS / 2
    assert model.fitReport.sampleSizes == local.fitReport.sampleSizes
    assert model.lossHistory == local.lossHistory
    assert_same_trees(model._state.trees, local._state.trees)
    return model


def test_the_driver_grows_a_sample_in_one_pass_and_the_report_is_saved(data, tmp_path):
    model = check_against_local(data, "jobs")
    assert model.fitReport.passes == 8
    model.save(str(tmp_path / "model"))
    assert GBTRegressionModel.load(str(tmp_path / "model")).fitReport == model.fitReport


@pytest.mark.parametrize(("execution", "megabytes"), [("jobs", 0), ("barrier", 256)])
def test_the_executors_grow_a_sample_that_is_not_for_the_driver(data, execution, megabytes):
    assert check_against_local(data, execution, maxSampleMemoryInMB=megabytes).fitReport.passes > 12


@pytest.mark.parametrize("pattern", ["*.*", "*"], ids=["scores", "everything"])
def test_sampling_goes_on_after_files_are_lost(data, scratch, monkeypatch, pattern):
    grow, lost = sampled_rows.SampledRows.grow, []

    def losing(*arguments):
        for path in staged_files(scratch):
            if path.match(pattern):
                lost.append(path.unlink())
        return grow(*arguments)

    monkeypatch.setattr(sampled_rows.SampledRows, "grow", losing)
    check_against_local(data, "jobs")
    assert lost


def test_a_check_that_fails_after_caching_its_scores_gives_the_same_result(
    data, monkeypatch, tmp_path
):
    class Failing(sampling.Check):
        def __call__(self, shard):
            result, context = super().__call__(shard), TaskContext.get()
            if context and not context.attemptNumber():
                (tmp_path / "failed").touch()
                raise OSError("first attempt")
            return result

    monkeypatch.setattr(sampled_rows, "Check", Failing)
    check_against_local(data, "jobs")
    assert (tmp_path / "failed").exists()


def test_cross_validation_samples_each_folds_training_rows(data):
    def validate(**params):
        estimator = GBTRegressor(maxIter=2, stepSize=0.5, maxDepth=2, idCol="row", **params)
        return CrossValidator(estimator=estimator, estimatorParamMaps=[{}], numFolds=3).fit(data)

    sampled, local, exact = validate(execution="jobs"), validate(), validate(rowSampling="none")
    assert max(sampled.bestModel.fitReport.sampleSizes) < ROWS / 2
    assert sampled.avgMetrics == pytest.approx(local.avgMetrics, rel=1e-12)
    assert sampled.avgMetrics != exact.avgMetrics
    assert sampled.avgMetrics == pytest.approx(exact.avgMetrics, rel=0.03)
