"""Measuring the reproducers of known failures: see docs/reproducers.md."""
