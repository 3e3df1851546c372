"""Narrows the difference between two ends down to commits. `narrowing.py` has the loop."""
