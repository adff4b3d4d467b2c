"""The textbooks' tables and NIST's certified values, all on the `jobs` execution."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pyspark.sql import functions as F

from sparkml_course.classification import LinearDiscriminantAnalysis as LDA
from sparkml_course.classification import LogisticRegression, NaiveBayes
from sparkml_course.classification import QuadraticDiscriminantAnalysis as QDA
from sparkml_course.regression import LassoRegression, LinearRegression, RidgeRegression
from tests.support import column_of, frame

VOWEL = [f"x{i}" for i in range(1, 11)]
PROSTATE = ["lcavol", "lweight", "age", "lbph", "svi", "lcp", "gleason", "pgg45"]


@pytest.fixture(scope="module")
def expected(shared_data):
    return json.loads((shared_data / "expected.json").read_text())


@pytest.fixture(scope="module")
def published(expected):
    def check(recipe, **values):
        metrics = expected["confirmed"][recipe]["figures"]
        assert set(values) == set(metrics)
        for name, value in values.items():
            assert_allclose(
                value, metrics[name]["published"], rtol=0, atol=metrics[name]["abs_tol"]
            )

    return check


@pytest.fixture(scope="module")
def read(spark, shared_data):
    def read(name, change=lambda table: table):
        table = change(pd.read_csv(shared_data / "small" / name))
        return spark.createDataFrame(table).coalesce(2)

    return read


def fit(stage_type, data, label, names, **params):
    model = stage_type(featureCols=names, labelCol=label, execution="jobs", **params).fit(data)
    assert model.fitReport.execution == "jobs"
    return model


def error(model, data):
    return 1 - model.evaluate(data).accuracy


def intercept_first(model, column="coefficient"):
    return np.roll(model.summary.coefficientTable.dropna()[column], 1)


@pytest.mark.parametrize(
    ("recipe", "stage_type"), [("logistic", LogisticRegression), ("lda", LDA), ("qda", QDA)]
)
def test_vowel(read, published, recipe, stage_type):
    train, test = read("vowel_train.csv"), read("vowel_test.csv")
    model = fit(stage_type, train, "y", VOWEL)
    published(f"vowel_{recipe}", train_error=error(model, train), test_error=error(model, test))


def test_vowel_by_least_squares_on_indicators(read, published):
    indicators = F.array(*((F.col("y") == k).cast("double") for k in range(1, 12)))
    train, test = (
        read(f"vowel_{part}.csv").withColumn("t", indicators) for part in ("train", "test")
    )
    model = fit(LinearRegression, train, "t", VOWEL)
    guess = F.array_position("prediction", F.array_max("prediction"))
    errors = (
        model.transform(d).agg(F.avg((guess != F.col("y")).cast("int"))).first()[0]
        for d in (train, test)
    )
    published("vowel_indicator_least_squares", train_error=next(errors), test_error=next(errors))


def test_spam(read, published):
    data = read("spam.csv")
    model = fit(
        LogisticRegression,
        data.where("test = 0"),
        "spam",
        sorted({*data.columns} - {"spam", "test"}),
    )
    published("spam_logistic", test_error=error(model, data.where("test = 1")))


@pytest.mark.parametrize(
    ("recipe", "label", "names"),
    [
        ("saheart_logistic", "chd", "sbp tobacco ldl famhist obesity alcohol age"),
        ("saheart_logistic_stepwise", "chd", "tobacco ldl famhist age"),
        ("default_logistic_balance", "default", "balance"),
        ("default_logistic_student", "default", "student"),
    ],
)
def test_logistic_tables(read, published, recipe, label, names):
    model = fit(LogisticRegression, read(f"{recipe.split('_')[0]}.csv"), label, names.split())
    published(
        recipe,
        coefficients=intercept_first(model),
        std_errors=intercept_first(model, "standardError"),
    )


def test_default_on_all_features(read, published):
    data = read("default.csv", lambda table: table.assign(income=table["income"] / 1000))
    model = fit(LogisticRegression, data, "default", ["balance", "income", "student"])
    published("default_logistic_all", coefficients=intercept_first(model))


@pytest.mark.parametrize(
    ("recipe", "stage_type", "params"),
    [("lda", LDA, {}), ("naive_bayes", NaiveBayes, {"smoothing": 0})],
)
def test_default_confusions(read, published, recipe, stage_type, params):
    data = read("default.csv")
    model = fit(stage_type, data, "default", ["balance", "student"], **params)

    def confusion(threshold):
        scored = model.setThreshold(threshold).transform(data).toPandas()
        return pd.crosstab(scored["prediction"], scored["default"])

    published(f"default_{recipe}", confusion_at_0_5=confusion(0.5), confusion_at_0_2=confusion(0.2))


def test_prostate(read, published, expected):
    data = read(
        "prostate.csv",
        lambda t: t.assign(**{n: (t[n] - t[n].mean()) / t[n].std() for n in PROSTATE}),
    )
    train, test = data.where("train = 1"), data.where("train = 0")

    def metrics(model):
        return {
            "coefficients": [model.intercept, *model.coefficients],
            "test_mse": model.evaluate(test).meanSquaredError,
        }

    full = fit(LinearRegression, train, "lpsa", PROSTATE)
    empty = fit(LassoRegression, train, "lpsa", PROSTATE, regParam=9)
    published(
        "prostate_least_squares",
        **metrics(full),
        std_errors=intercept_first(full, "standardError"),
        z=intercept_first(full, "tValue"),
        mean_only_test_mse=metrics(empty)["test_mse"],
    )
    published("prostate_best_subset", **metrics(fit(LinearRegression, train, "lpsa", PROSTATE[:2])))
    published(
        "prostate_lasso", **metrics(fit(LassoRegression, train, "lpsa", PROSTATE, regParam=0.2092))
    )
    ridge = metrics(
        fit(RidgeRegression, train, "lpsa", PROSTATE, regParam=24 / 67, standardization=False)
    )
    for name, value in ridge.items():
        assert_allclose(
            value, expected["computed_only"]["prostate_ridge_free_intercept"][name], atol=1e-9
        )


def test_zip_digits_and_the_two_class_problem(spark, shared_data, read, expected):
    def digits(part):
        table = pd.read_csv(shared_data / f"small/zip_{part}.csv.gz")
        return frame(
            spark, np.array(table.drop(columns="digit"), order="C"), table["digit"].to_numpy()
        )

    model, test = LDA(execution="jobs").fit(digits("train")), digits("test")
    wrong = (column_of(model.transform(test)) != column_of(test, "label")).sum()
    assert wrong == expected["computed_only"]["zip"]["test_errors"]["lda"]
    data = read("two_class.csv")
    # Not its figure for QDA, which comes from covariances divided by n rather than n - 1.
    for name, stage_type in {
        "logistic": LogisticRegression,
        "lda": LDA,
        "gaussian_nb": NaiveBayes,
    }.items():
        wrong = round(
            208 * error(fit(stage_type, data, "classes", ["PredictorA", "PredictorB"]), data)
        )
        assert wrong == expected["computed_only"]["two_class"]["train_errors"][name], name


@pytest.mark.parametrize(("name", "degree"), [("longley", 1), ("norris", 1), ("wampler1", 5)])
def test_nist_to_within_two_digits_of_numpys_qr(read, expected, name, degree):
    certified = expected["nist"][name]
    data = read(
        f"nist/{name}.csv",
        lambda t: t.assign(**{f"x^{p}": t["x"] ** p for p in range(2, degree + 1)}),
    )
    model = fit(LinearRegression, data, "y", [column for column in data.columns if column != "y"])
    digits = certified["correct_digits_worst_coefficient"]["numpy_qr"] - 2
    assert_allclose(
        [model.intercept, *model.coefficients], certified["coefficients"], rtol=10**-digits
    )
    errors = np.roll(model.summary.coefficientStandardErrors, 1)
    assert_allclose(errors, certified["std_errors"], rtol=1e-8, atol=1e-8)
    assert model.summary.noiseVariance**0.5 == pytest.approx(certified["residual_sd"], abs=1e-7)
    assert model.summary.r2 == pytest.approx(certified["r_squared"], abs=1e-10)
