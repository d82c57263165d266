"""Thresholds, baselines and the verdict."""
