"""Kernel machines: linear models on a row's similarities to some landmark rows."""
