"""What a running server shows over HTTP: its page, with the health, status and metrics beside it."""
