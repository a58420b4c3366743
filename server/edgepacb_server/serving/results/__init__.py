"""Where answers go: the results file, subscribers and a folder of frames."""
