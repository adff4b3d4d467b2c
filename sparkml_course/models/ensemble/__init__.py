"""Estimators that are made of others: bagging, voting, stacking, calibration and AdaBoost."""
