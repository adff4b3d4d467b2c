"""Exact nearest neighbours: `index` finds them, and `state` lets them vote."""
