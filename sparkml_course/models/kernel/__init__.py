"""Kernel machines, and feature maps that approximate a kernel."""
