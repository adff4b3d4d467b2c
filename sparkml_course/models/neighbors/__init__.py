"""This package holds classification and regression by the k nearest neighbours."""
