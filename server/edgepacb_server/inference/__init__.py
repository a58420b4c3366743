"""A frame's path on the server, which calibration, evaluation and live serving share."""
