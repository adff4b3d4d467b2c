"""This module defines the command-line arguments that several jobs share."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace

from sparkml_course.io.read_options import CHOICES, ReadOptions


def names(text: str) -> list[str]:
    """Parse an argument that is a comma-separated list of names."""
    return [name.strip() for name in text.split(",") if name.strip()]


def positive_number(text: str) -> float:
    """Parse an argument that must be a number above zero."""
    if not float(text) > 0:
        raise ArgumentTypeError("must be above zero")
    return float(text)


def _share(text: str) -> float:
    if not 0 < float(text) < 1:
        raise ArgumentTypeError("must lie between 0 and 1")
    return float(text)


def add_files(parser: ArgumentParser) -> None:
    """Add the input, the output, and the options for reading files."""
    add = parser.add_argument
    meaning = "a file, a folder, a glob or a catalog table"
    add("--input", required=True, metavar="PATH", help=meaning)
    add("--output", required=True, metavar="PATH", help="the folder to write")
    add("--overwrite", action="store_true", help="replace --output once the job has succeeded")
    add = parser.add_argument_group("where a file leaves something open").add_argument
    add("--input-format", choices=CHOICES["format"], help="by default from the files' names")
    add("--columns", type=names, metavar="A,B", help="the columns of a file that has no header")
    add("--skip-rows", type=int, metavar="N", help="the rows above the header, empty ones aside")
    add("--decimal", choices=CHOICES["decimal"], metavar="MARK", help="'.' or ','")
    add("--dates", choices=CHOICES["dates"], help="how to read 01/02/2024, or 45296 as a date")
    add("--spellings", choices=CHOICES["spellings"], help="whether 'No' and 'no' are one level")
    add("--encoding", choices=CHOICES["encoding"], help="by default utf-8")


def read_options(options: Namespace) -> ReadOptions:
    """Return the options for reading files that the arguments give."""
    others = options.skip_rows, options.decimal, options.dates, options.spellings, options.encoding
    return ReadOptions(options.input_format, options.columns, *others)


def add_label(parser: ArgumentParser) -> None:
    """Add the arguments that name the label and say which rows are held out."""
    add = parser.add_argument_group("the label and the held-out rows").add_argument
    add("--label", required=True, metavar="COL", help="the column to predict; 'label' in LIBSVM")
    add("--task", choices=("classification", "regression"), help="by default from the label")
    add("--categories", type=names, default=[], metavar="A,B", help="columns to keep as text")
    add("--drop-null-labels", action="store_true", help="leave out, and count, unlabelled rows")
    add("--test-share", type=_share, default=0.2, metavar="SHARE", help="by default %(default)s")
    add("--group", metavar="COL", help="hold out whole groups")
    add("--time", metavar="COL", help="hold out the latest rows")
    add("--seed", type=int, default=0, help="of the split and the folds")


def add_evaluation(parser: ArgumentParser) -> None:
    """Add the arguments that choose the metric and the positive class."""
    add = parser.add_argument
    add("--positive", metavar="LABEL", help="the positive one of two classes; by default the later")
    add("--metric", help="such as areaUnderROC or mae; by default the one that suits the loss")


def add_fitting(parser: ArgumentParser) -> None:
    """Add the arguments that train, tune and compare share."""
    add_label(parser)
    add_evaluation(parser)
    add = parser.add_argument
    meaning = "by default all but ids and constants"
    add("--features", type=names, default=[], metavar="A,B", help=meaning)
    add("--exclude", type=names, default=[], metavar="A,B", help="columns to leave out")
    add("--test", metavar="PATH", help="rows to evaluate on, instead of holding some out")


def add_estimator(parser: ArgumentParser) -> None:
    """Add the arguments that name an estimator and set its Params."""
    add = parser.add_argument
    add("--estimator", required=True, metavar="CLASS", help="such as GBTClassifier")
    add("--param", action="append", default=[], metavar="NAME=VALUE", help="may be repeated")


def add_folds(parser: ArgumentParser) -> None:
    """Add the number of cross-validation folds."""
    parser.add_argument("--folds", type=int, default=3, metavar="N", help="by default %(default)s")


def add_model(parser: ArgumentParser) -> None:
    """Add the arguments that name a saved model and the code that it may import."""
    meaning = "a saved model, or a fitting job's output"
    parser.add_argument("--model", required=True, metavar="PATH", help=meaning)
    meaning = "let the model import these networks of your own"
    parser.add_argument("--trust", type=names, default=[], metavar="MODULE:NAME", help=meaning)
