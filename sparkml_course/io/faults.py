"""Tell a fault of the input, in plain words, from a failure of the job."""

import re

from sparkml_course.engine.runtime.cluster_errors import as_cluster_error
from sparkml_course.errors import ClusterError, InputError, UntrustedCode

# How Spark words a fault of the input, somewhere in a chain of exceptions, and how we do.
_INPUT_FAULTS = {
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


def input_fault(error: Exception) -> str | None:
    if isinstance(error, InputError | UntrustedCode | ClusterError):
        return str(error)
    return file_fault(error) or as_cluster_error(error)


def file_fault(error: Exception) -> str | None:
    """What is wrong with the input, if that is why Spark failed."""
    text = str(error) + (getattr(error, "_stackTrace", None) or "")
    for pattern, wording in _INPUT_FAULTS.items():
        if found := re.search(pattern, text, re.MULTILINE):
            return wording.format(found[1][:500])
    return None
