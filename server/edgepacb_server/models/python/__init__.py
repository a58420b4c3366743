"""Models that are Python objects: functions and estimators."""
