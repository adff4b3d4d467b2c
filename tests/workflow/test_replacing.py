"""These tests check what a job or a save may replace, and what it must leave alone."""

import json
import shutil

import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel, Transformer
from pyspark.ml import classification as mllib
from pyspark.ml import tuning as mllib_tuning
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import StandardScaler
from pyspark.ml.util import DefaultParamsWritable, DefaultParamsWriter

from sparkml_course import serving
from sparkml_course.base import persistence, replacing
from sparkml_course.classification import LogisticRegression
from sparkml_course.classification import LogisticRegressionModel as Model
from sparkml_course.engine.runtime import files
from sparkml_course.errors import InputError
from sparkml_course.feature import WordHasher
from sparkml_course.tuning import CrossValidator
from sparkml_course.workflow import predict
from sparkml_course.workflow.command import main
from sparkml_course.workflow.loading import load_model
from tests.support import ROOT, frame, problem

TRAIN = "train --label late --features the.size --estimator NaiveBayes"
PREDICT = "predict --model @train --input @in.parquet"


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def check(spark, path):
    return replacing.check_replaceable(spark, str(path), True, "")


@pytest.fixture(scope="module")
def written(spark, table, tmp_path_factory):
    """Return a folder with an output of each kind."""
    folder = tmp_path_factory.mktemp("written")
    table.to_parquet(folder / "in.parquet")
    for line in (
        "prepare --label late --input @in.parquet --output @prepare",
        f"{TRAIN} --input @in.parquet --output @train",
        f"{PREDICT} --output @predict",
        f"{PREDICT} --output @csv --format csv",
    ):
        assert main(line.replace("@", f"{folder}/").split()) == 0
    return folder


@pytest.fixture
def here(written, tmp_path):
    shutil.copytree(written, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture(scope="module")
def data(spark):
    return frame(spark, *problem())


@pytest.fixture(scope="module")
def models(data):
    return [LogisticRegression(regParam=strength).fit(data) for strength in (0.0, 1.0)]


@pytest.mark.parametrize("name", ["notes.txt", ".git/HEAD", "_drafts/a", "model/a", "report.html"])
def test_a_users_folder_is_never_replaced(job, here, models, name):
    put(here / "docs" / name)
    for flag in ("", "--overwrite"):
        message = job(f"{PREDICT} --output @docs {flag}", refused=True)
        assert f"holds '{name.partition('/')[0]}'" in message
        assert "--overwrite" not in message
    for stage in (models[0], LogisticRegression(), CrossValidator(), WordHasher()):
        with pytest.raises(InputError, match="never replaced"):
            stage.write().overwrite().save(str(here / "docs"))
    assert contents(here / "docs") == {name: b"mine"}


def test_a_file_a_table_and_a_folder_of_models_are_never_replaced(job, here, models):
    put(here / "notes.txt")
    models[0].save(str(here / "models/a"))
    before = contents(here)
    for name in ("notes.txt", "prepare/train", "models"):
        job(f"{PREDICT} --output @{name} --overwrite", refused=True)
        with pytest.raises(InputError, match="replaced"):
            models[1].write().overwrite().save(str(here / name))
    assert contents(here) == before


@pytest.mark.parametrize("form", ["parquet", "csv"])
def test_a_users_own_table_of_predictions_is_never_replaced(job, here, data, models, form):
    scored = models[0].transform(data).select("label", "prediction")
    scored.write.save(str(here / "mine"), form, header=True)
    before = contents(here / "mine")
    assert "never replaced" in job(f"{PREDICT} --output @mine --overwrite", refused=True)
    with pytest.raises(InputError, match="never replaced"):
        models[0].write().overwrite().save(str(here / "mine"))
    assert contents(here / "mine") == before


@pytest.mark.parametrize(
    ("name", "has_marker"),
    [(name, True) for name in ("prepare", "train", "predict", "csv", "train/model")]
    + [(name, False) for name in ("prepare", "train", "train/model")],  # as 0.3.0 wrote them
)
def test_an_output_is_replaceable_until_something_is_added(spark, here, name, has_marker):
    output = here / name
    if not has_marker:
        for marker in here.glob("*/*_SUCCESS*"):
            marker.unlink()
    folders = [output, *(path for path in output.rglob("*") if path.is_dir())]
    for folder in folders:
        put(folder / ".DS_Store")
    assert check(spark, output)
    for folder in folders:
        put(folder / ".notes")
        with pytest.raises(InputError, match=r"\.notes'"):
            check(spark, output)
        (folder / ".notes").unlink()
    if name != "train/model":
        appended = output / "test" if name == "prepare" else output
        spark.range(1).write.mode("append").parquet(str(appended))
        with pytest.raises(InputError, match="never replaced"):
            check(spark, output)


def test_an_edited_output_is_not_replaced(spark, here):
    put(here / "train/report.html")
    with pytest.raises(InputError, match=r"report\.html"):
        check(spark, here / "train")


def test_models_saved_by_releases_are_replaceable(spark):
    for folder in sorted((ROOT / "tests/saved_models").glob("format-1/*/model")):
        assert "metadata" in check(spark, folder)


def test_mllibs_models_are_replaced_unless_added_to(spark, data, models, tmp_path):
    forest = mllib.RandomForestClassifier(numTrees=1, maxDepth=1)
    tuned = mllib_tuning.TrainValidationSplit(
        estimator=Pipeline(stages=[StandardScaler(inputCol="features", outputCol="s"), forest]),
        estimatorParamMaps=[{}],
        evaluator=BinaryClassificationEvaluator(),
        collectSubModels=True,
    )
    tuned.fit(data).write().overwrite().save(str(tmp_path))
    for added in ("data", "bestModel/stages/2_other"):
        models[0].save(str(tmp_path / added))
        with pytest.raises(InputError, match=f"holds '{added}'"):
            models[1].write().overwrite().save(str(tmp_path))
        shutil.rmtree(tmp_path / added)
    models[1].write().overwrite().save(str(tmp_path))
    assert sorted(path.name[:6] for path in tmp_path.iterdir()) == ["metada", "state-"]
    assert Model.load(str(tmp_path)).coefficients == models[1].coefficients


class WritesItsOwnFiles(Transformer, DefaultParamsWritable):
    def _transform(self, dataset):
        return dataset

    def save(self, path):
        DefaultParamsWriter(self).save(path)
        with open(f"{path}/weights.bin", "w") as file:
            file.write("1")


def test_what_another_librarys_stage_wrote_within_ours_is_replaced(spark, tmp_path, monkeypatch):
    stage = WordHasher()
    monkeypatch.setattr(WordHasher, "_parts_to_save", lambda _: {"inner": WritesItsOwnFiles()})
    for _ in range(2):
        stage.write().overwrite().save(str(tmp_path))
    (weights,) = tmp_path.glob("*/weights.bin")
    put(weights.with_name("notes"))
    with pytest.raises(InputError, match="notes"):
        stage.write().overwrite().save(str(tmp_path))


def test_jobs_and_saves_replace_each_other_through_a_link(spark, job, here, models):
    (here / "empty").mkdir()
    (here / "link").symlink_to(here / "empty")
    job(f"{PREDICT} --output @link")
    assert "Add --overwrite" in job(f"{PREDICT} --output @link", refused=True)
    models[0].write().overwrite().save(str(here / "link"))
    assert sorted(path.name[:6] for path in (here / "empty").iterdir()) == ["metada", "state-"]
    job(f"{PREDICT} --output file:@absent/../link/ --overwrite")
    assert (here / "link").is_symlink()
    assert len(pd.read_parquet(here / "empty")) == 300
    assert not list(here.glob("*.replaced-*"))


@pytest.mark.parametrize(
    "line",
    [
        "predict --model @train --input @link --output @predict",
        "predict --model @train --input @links --output @predict",
        "predict --model @train --input @predict --output @link",
        "predict --model @train --input @pre[d]ict/*.parquet --output file://@train/../predict/",
        "predict --model @train --input stored --output @predict",
        "predict --model @train --input stored --output @predict/scored",
        "predict --model @train --input @prepare/test --output @prepare/test/scored",
        "predict --model @train --input @in.parquet --output @train/model",
        "predict --model @train --input @in.parquet --output @train/model/scored",
        "evaluate --model @train/model --input @in.parquet --output @train",
        f"{TRAIN} --input @in.parquet --test @prepare/test --output @prepare",
    ],
)
def test_an_output_may_not_overlap_what_the_job_reads(spark, job, here, line):
    (here / "link").symlink_to(here / "predict")
    (here / "links").mkdir()
    (here / "links/a.parquet").symlink_to(next(here.glob("predict/part-*")))
    before = contents(here)
    if "stored" in line:
        spark.catalog.createTable("stored", str(here / "predict"))
    try:
        assert "which this job reads" in job(f"{line} --overwrite", refused=True)
    finally:
        spark.sql("DROP TABLE IF EXISTS stored")
    assert contents(here) == before


def test_an_input_is_recognised_through_another_file_system(spark, job, here):
    setting = f"fs.viewfs.mounttable.{here.name.replace('_', '')}.link./data"
    mount = f"viewfs://{here.name.replace('_', '')}/data"
    spark.conf.set(setting, f"file://{here}")
    try:
        line = f"predict --model @train --input @predict --output {mount}/predict --overwrite"
        assert "which this job reads" in job(line, refused=True)
        job(f"{PREDICT} --output {mount}/csv --overwrite")
        root = mount.removesuffix("data")
        assert "is the root" in job(f"{PREDICT} --output {root} --overwrite", refused=True)
    finally:
        spark.conf.unset(setting)
    assert len(pd.read_parquet(here / "csv")) == 300


def test_the_rule_holds_with_only_the_calls_of_spark_connect(spark, here, monkeypatch):
    for module in (files, replacing):
        monkeypatch.setattr(module, "is_connect", lambda _: True)
    odd = (here / "train").rename(here / "a [b] 100% é")
    assert check(spark, odd) == ["metrics.json", "model", "report.html"]
    assert check(spark, here / "absent") == []
    with pytest.raises(InputError, match="is a file"):
        check(spark, here / "in.parquet")
    put(odd / "model/deep/er/notes")
    with pytest.raises(InputError, match="holds 'model/deep'"):
        check(spark, odd)


def test_an_output_may_lie_beside_the_model_or_a_globs_files(job, here):
    job("predict --model @train --input @*.parquet --output @train/scored")
    assert len(pd.read_parquet(here / "train/scored")) == 300


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("predict", "predict", "which step 1 reads"),
        (".", "other", "lies in"),
        ("in.parquet", "first/second", "holds the other"),
        ("in.parquet", "run.toml", "is a file"),
    ],
)
def test_a_run_is_refused_before_any_step_can_destroy_an_input(job, here, source, name, message):
    steps = f'[[step]]\njob = "prepare"\nname = "first"\n[[step]]\njob = "train"\nname = "{name}"'
    put(here / "run.toml", f'label = "late"\nestimator = "NaiveBayes"\n{steps}')
    before = contents(here)
    line = f"run --config @run.toml --input @{source} --output @ --overwrite"
    assert message in job(line, refused=True)
    assert contents(here) == before


def before_call(monkeypatch, owner, name, action):
    original = getattr(owner, name)

    def patched(*arguments):
        action(*arguments)
        return original(*arguments)

    monkeypatch.setattr(owner, name, patched)


@pytest.mark.parametrize(
    ("owner", "name"),
    [(predict, "load_model"), (replacing, "file_sizes"), (files.HadoopPath, "move_to")],
    ids=["while it runs", "after its last check", "as it renames"],
)
def test_an_output_that_appears_meanwhile_and_the_jobs_own_both_survive(
    job, here, monkeypatch, owner, name
):
    def other_job_ends(*_):
        if not list(here.glob("late/*")) and not list(here.glob("late.replaced-*")):
            shutil.copytree(here / "csv", here / "late")

    before_call(monkeypatch, owner, name, other_job_ends)
    message = job(f"{PREDICT} --output @late", refused=True, keeps_draft=True)
    (draft,) = here.glob("late.*")
    assert draft.name in message
    assert len(pd.read_parquet(draft)) == 300
    assert contents(here / "late") == contents(here / "csv")


def test_a_model_saved_meanwhile_is_kept(models, tmp_path, monkeypatch):
    def other_save_ends(*_):
        monkeypatch.undo()
        models[0].save(str(tmp_path))

    before_call(monkeypatch, persistence, "_write_state", other_save_ends)
    with pytest.raises(InputError, match="meanwhile"):
        models[1].save(str(tmp_path))
    assert Model.load(str(tmp_path)).coefficients == models[0].coefficients
    assert len(list(tmp_path.glob("state-*"))) == 1


def test_an_output_is_kept_when_the_job_fails(job, here, monkeypatch):
    before = contents(here)
    monkeypatch.setattr(predict, "open_for_model", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        job(f"{PREDICT} --output @csv --overwrite")
    assert contents(here) == before


@pytest.mark.parametrize("moved", [0, 1])
def test_a_move_that_fails_loses_nothing_and_leaves_no_marker(job, here, monkeypatch, moved):
    def fail_half_way(source, _):
        if ".writing-" in str(source):
            for path in sorted(here.glob("csv.writing-*/[!.]*"))[:moved]:
                (here / "csv").mkdir()
                path.rename(here / "csv" / path.name)
            raise OSError("the store is down")

    earlier = contents(here / "csv")
    before_call(monkeypatch, files.HadoopPath, "move_to", fail_half_way)
    message = job(f"{PREDICT} --output @csv --overwrite", refused=True, keeps_draft=True)
    assert "the store is down" in message
    assert all(folder.name in message for folder in here.glob("csv.*"))
    assert sum(len(pd.read_parquet(part)) for part in here.glob("csv*/*.parquet")) == 300
    assert contents(next(here.glob("csv.replaced-*" if moved else "csv"))) == earlier
    assert (here / "csv/_SUCCESS").exists() == (not moved)


@pytest.mark.parametrize("kind", ["model", "overwritten model", "pipeline", "job's output"])
def test_a_folder_copied_over_another_is_named_as_two_models(spark, models, tmp_path, kind):
    live, new = tmp_path / "live", tmp_path / "new"
    old_stage, new_stage = (PipelineModel([m]) if kind == "pipeline" else m for m in models)
    new_stage.save(str(new / "model" if kind == "job's output" else new))
    for _ in range(2 if kind == "overwritten model" else 1):
        old_stage.write().overwrite().save(str(live))
    shutil.copytree(new, live, dirs_exist_ok=True)
    loaders = [serving.load, lambda path: load_model(spark, path)]
    for load in loaders + [Model.load] * kind.endswith("model"):
        with pytest.raises(InputError, match="holds two saved models"):
            load(str(live))


def test_an_overwrite_that_0_3_0_left_unfinished_gives_the_later_model(models, tmp_path):
    for generation, model in enumerate(models, 1):
        model.save(str(tmp_path / "one"))
        part = next(tmp_path.glob("one/metadata/part-*"))
        metadata = json.loads(part.read_text()) | {"generation": generation}
        del metadata["replaces"]
        shutil.rmtree(part.parent)
        put(part, json.dumps(metadata))
        shutil.copytree(tmp_path / "one", tmp_path / "both", dirs_exist_ok=True)
        shutil.rmtree(tmp_path / "one")
    assert Model.load(str(tmp_path / "both")).coefficients == models[1].coefficients


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize("folder", ["metadata", "state-*"])
def test_a_truncated_model_gets_one_message_and_can_be_saved_again(
    models, tmp_path, folder, has_checksums
):
    models[0].save(str(tmp_path))
    part = next(tmp_path.glob(f"{folder}/part-*"))
    part.write_bytes(part.read_bytes()[:300])
    if not has_checksums:
        part.with_name(f".{part.name}.crc").unlink()
    for load in (Model.load, serving.load):
        with pytest.raises(InputError, match=r"damaged|metadata cannot be read") as caught:
            load(str(tmp_path))
        assert "\n" not in str(caught.value)
    models[1].write().overwrite().save(str(tmp_path))
    assert Model.load(str(tmp_path)).coefficients == models[1].coefficients
