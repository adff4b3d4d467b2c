"""This module tells bad input from a failure of the job, and describes it in one line."""

import re
from collections.abc import Sequence

from sparkml_course.engine.runtime.cluster_errors import as_cluster_error
from sparkml_course.errors import ClusterError, InputError, UntrustedCode

# Each pattern finds Spark's report of bad input anywhere in a chain of exceptions. Its group fills
# the template of our message.
_MESSAGES = {
    r"errors\.InputError: (.+)": "{}",
    r"(?:\[USER_RAISED_EXCEPTION\]|RuntimeException:) (Column .+?)(?: SQLSTATE.*)?$": "{}",
    r"(A JSON record is nested more than \d+ deep\.)": "{}",
    r"(?:JsonParseException|JsonEOFException): (.+)": "A line is not a JSON object: {}",
    r"\[(?:MALFORMED_RECORD|INVALID_JSON)[\w.]*\] (.+)": "A line is not a JSON object: {}",
    r"(Unescaped quote character .*? inside quoted value)": "{}. Quotes in it must be doubled.",
    r"(indices should be one-based.*)": "In a LIBSVM file, {}",
    r"NumberFormatException: (.+)": "A LIBSVM line does not hold numbers. {}",
    r"(\S+) is not a Parquet file": "{} is cut short, or is not a Parquet file.",
    r"(?si)(?:reading file|footer for file:?) (\S+?)\.?\s"
    r".*(?:unexpected end of (?:input )?stream|ChecksumException)": "{} is cut short or altered.",
    r"\[(?:FAILED_READ_FILE|CANNOT_READ_FILE|CANNOT_MERGE|COLUMN_ALREADY)[\w.]*\] (.+)": "{}",
}


def input_error_message(error: Exception) -> str | None:
    """Return a message if the input or the cluster's set-up caused the error, or else None."""
    if isinstance(error, InputError | UntrustedCode | ClusterError):
        return str(error)
    return file_error_message(error) or as_cluster_error(error)


def check_orc_error(error: Exception, path: str, files: Sequence[str]) -> None:
    """Raise `InputError` if the ORC library could not parse one of the `files` at `path`.

    Spark does not say which file it was. A failure of the storage starts in other code, and passes.
    """
    if re.search(r"Exception.*\n\s+at org\.apache\.orc\.", str(error)):
        subject = files[0] if len(files) == 1 else f"One of the files at {path}"
        raise InputError(f"{subject} is damaged, or is not an ORC file.") from None


def file_error_message(error: Exception) -> str | None:
    """Return what is wrong with the input if that is why Spark failed, or else None."""
    text = str(error)
    for pattern, template in _MESSAGES.items():
        if match := re.search(pattern, text, re.MULTILINE):
            return template.format(match[1][:500])
    return None
