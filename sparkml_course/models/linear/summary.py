"""A linear model's summary has MLlib's metrics, with standard errors and information criteria."""

from functools import cached_property

import numpy as np
import pandas as pd

from sparkml_course.base.estimator import learners_of
from sparkml_course.base.summary import ClassificationSummary, RegressionSummary, Summary
from sparkml_course.data.rows.base import Monitor
from sparkml_course.data.training import TrainingData
from sparkml_course.engine.fitting import fit_frame
from sparkml_course.errors import InputError
from sparkml_course.models.linear.core.inference import Inference, infer
from sparkml_course.models.linear.core.learners import LinearLearner


class _InferenceSummary(Summary):
    """This summary adds statistical inference, from another pass over the training rows.

    It needs the squared or logistic loss, without a penalty or bounds. Its lists put the intercept
    last, and with several classes or outputs they give one after another.
    """

    @cached_property
    def _inference(self) -> Inference:
        self._require_training("standard errors")
        model = self._model
        (learner,) = learners_of([model._session.estimator])
        assert isinstance(learner, LinearLearner)
        if not learner.settings.is_unregularized:
            raise InputError(
                "Standard errors, p-values, AIC and BIC need squared or logistic loss, with "
                "regParam=0 and no bounds."
            )
        learner.likelihood_loss(model._fitted.classes)

        def infer_from(training: TrainingData) -> Inference:
            return infer(learner.likelihood_problem(training), model._state)

        schema = model._training_schema()
        return fit_frame(self._rows, schema, infer_from, model.getExecution(), Monitor())

    @property
    def coefficientStandardErrors(self) -> list[float]:
        """These are the standard errors of the coefficients, with the intercept's last."""
        return self._inference.errors.ravel().tolist()

    @property
    def tValues(self) -> list[float]:
        """These are the coefficients over their standard errors, with the intercept's last."""
        return self._inference.statistics.ravel().tolist()

    @property
    def pValues(self) -> list[float]:
        """These are the coefficients' two-sided p-values, with the intercept's last."""
        return self._inference.p_values.ravel().tolist()

    @property
    def logLikelihood(self) -> float:
        """This is the log-likelihood of the training rows under the model."""
        return self._inference.log_likelihood

    @property
    def aic(self) -> float:
        """This is Akaike's information criterion. As in R, a noise variance is a parameter."""
        return self._inference.criterion(2)

    @property
    def bic(self) -> float:
        """This is the Bayesian information criterion. As in R, a noise variance is a parameter."""
        return self._inference.criterion(float(np.log(self._inference.rows)))

    @property
    def coefficientTable(self) -> pd.DataFrame:
        """This pandas table has each coefficient with its standard error, t-value and p-value.

        It is indexed by feature name, and first by class or output if there are several. The
        coefficients are in the features' own units.
        """
        inference = self._inference
        outputs, size = inference.estimates.shape
        index = pd.Index([*self._model.featureNames, "(intercept)"][:size], name="feature")
        if outputs > 1:
            groups = list(self._model._fitted.classes or range(outputs))
            index = pd.MultiIndex.from_product([groups, index])
        columns = inference.estimates, inference.errors, inference.statistics, inference.p_values
        names = ["coefficient", "standardError", "tValue", "pValue"]
        return pd.DataFrame(np.column_stack([c.ravel() for c in columns]), index, names)


class LinearClassificationSummary(ClassificationSummary, _InferenceSummary):
    """This is the summary of a linear classifier, with inference for logistic regression."""


class LinearRegressionSummary(RegressionSummary, _InferenceSummary):
    """This is the summary of a linear regressor, with inference for least squares."""

    @property
    def noiseVariance(self) -> float | list[float]:
        """This is the unbiased estimate of the errors' variance, or a list for several outputs."""
        assert self._inference.noise_variances is not None
        return self._inference.noise_variances.squeeze().tolist()

    @property
    def degreesOfFreedom(self) -> int:
        """These are the residual degrees of freedom. A reference level counts as no parameter."""
        references = len(self._model._state.encoding.levels) * self._has_intercept
        return super().degreesOfFreedom + references
