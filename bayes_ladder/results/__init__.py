"""Fits and ladders: intervals, predictions, checks, printing and storage."""
