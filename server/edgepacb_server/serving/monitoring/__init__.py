"""What a running server shows of itself: counters, status and metrics over HTTP."""
