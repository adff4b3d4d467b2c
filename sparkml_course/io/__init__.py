"""This package reads files and tables into typed DataFrames, for the jobs and for notebooks.

`read` is the public entry point. The modules behind it are:

- `read_options`: the options that settle what a file leaves ambiguous.
- `formats`: finds an input's files and chooses a reader for them.
- `source`: tells partition folders from ordinary subfolders.
- `delimited`, `json_records` and `libsvm`: one reader for each text format.
- `tables`: converts an opened input's text columns to types, and checks every value.
- `inference`: chooses the type of a text column from its values.
- `parsing`: the SQL that parses numbers, dates and booleans.
- `levels`: merges the spellings of a category's levels.
- `error_messages`: turns Spark's exceptions about bad input into one-line messages.
"""

from collections.abc import Sequence

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from sparkml_course.errors import InputError
from sparkml_course.io.error_messages import file_error_message
from sparkml_course.io.formats import open_table
from sparkml_course.io.read_options import ReadOptions

__all__ = ["read"]


def read(
    spark: SparkSession,
    path: str,
    format: str | None = None,
    *,
    categories: Sequence[str] = (),
    columns: Sequence[str] | None = None,
    skipRows: int | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    spellings: str | None = None,
    encoding: str | None = None,
    numFeatures: int | None = None,
) -> DataFrame:
    """Read a file, a folder, a glob or a catalog table, and return a DataFrame of typed columns.

    `format` is `"csv"`, `"json"`, `"parquet"`, `"orc"`, `"libsvm"` or `"table"`. By default it
    follows from the names of the files at `path`. Typed formats keep their types. In CSV, and in
    JSON's strings, each column's type is inferred from the first rows and checked on every value,
    so this call runs at least one pass over such files. The result is not cached.

    The other options are those of the jobs. Most are needed only when a file is ambiguous, and
    the `InputError` that is raised then names the option to give.

    - `categories` names columns to keep as text, although they hold numbers.
    - `columns` names the columns of a file that has no header.
    - `skipRows` is the number of non-empty rows above the header.
    - `decimal` is the decimal mark, `"."` or `","`.
    - `dates` is `"day-first"` or `"month-first"` for a date such as 01/02/2024. For a value such
      as 45296 in a column named like a date, it is `"serial"` (a spreadsheet's date) or
      `"numbers"`.
    - `spellings` says whether `No` and `no` are the `"same"` level or `"distinct"` ones.
    - `encoding` is `"utf-8"` (the default), `"iso-8859-1"` or `"utf-16"`.
    - `numFeatures` is the size of a LIBSVM file's vectors. Features beyond it are left out.
    """
    options = ReadOptions(format, columns, skipRows, decimal, dates, spellings, encoding)
    try:
        table = open_table(spark, str(path), options, numFeatures)
        as_text = table.resolve(categories)
        kinds = {name: "category" if name in as_text else None for name in table.named_columns}
        return table.parse(kinds, infer_integers=True).rows
    except (PySparkException, Py4JJavaError) as error:
        if (message := file_error_message(error)) is None:
            raise
        raise InputError(message) from None
