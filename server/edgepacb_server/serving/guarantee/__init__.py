"""The live guarantee: audits, the drift alarm, recalibration, and their state on disk."""
