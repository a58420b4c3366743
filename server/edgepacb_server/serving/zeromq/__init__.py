"""The ZeroMQ transport: the socket, the sensors that may use it, and their sessions."""
