"""What a model takes: the axes of its input, and the way from frames to that tensor."""
