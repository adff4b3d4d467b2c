"""This module holds the feature transformers, in place of `pyspark.ml.feature`.

It adds kernel approximations, lags, polynomial features and word hashing. All of MLlib's own stages
are passed through.
"""

from pyspark.ml.feature import *  # noqa: F403

from sparkml_course.models.kernel.feature_maps import Nystroem as Nystroem
from sparkml_course.models.kernel.feature_maps import NystroemModel as NystroemModel
from sparkml_course.models.kernel.feature_maps import RandomFourierFeatures as RandomFourierFeatures
from sparkml_course.models.kernel.feature_maps import (
    RandomFourierFeaturesModel as RandomFourierFeaturesModel,
)
from sparkml_course.transformers.lags import LagFeatures as LagFeatures
from sparkml_course.transformers.polynomial import PolynomialFeatures as PolynomialFeatures
from sparkml_course.transformers.text import WordHasher as WordHasher
