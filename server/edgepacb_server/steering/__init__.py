"""One camera's steering, tuning and visits, with no sockets, threads or clock: every time is a capture time."""
