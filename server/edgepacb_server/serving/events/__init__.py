"""Events: runs of frames with a watched class, their pictures, their alerts and their clips."""
