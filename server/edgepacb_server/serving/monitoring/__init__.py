"""What a running server shows of itself: its health, status and metrics over HTTP."""
