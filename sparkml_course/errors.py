"""This module defines the errors that the library raises, and its warning."""


class InputError(ValueError):
    """The data, a Param or a saved model cannot be used; the message names the cause."""


class ClusterError(RuntimeError):
    """The executors lack a package or disk space, Spark lacks an API, or the work was cancelled."""


class UntrustedCode(Exception):
    """A saved stage would import code that the caller has not declared as trusted."""


class ConvergenceWarning(UserWarning):
    """A fit returned a model that is not the optimum."""
