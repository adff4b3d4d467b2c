"""This package holds kernel machines, and feature maps that approximate a kernel."""
