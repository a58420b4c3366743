"""Models on an inference server."""
