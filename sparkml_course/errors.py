"""What the library raises and warns."""


class InputError(ValueError):
    """The data, a Param or a saved model cannot be used; the message names the cause."""


class ConvergenceWarning(UserWarning):
    """A fit returned a model that is not the optimum."""
