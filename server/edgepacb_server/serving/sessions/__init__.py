"""The sensors' side of the loop: the socket, who may connect, each session, and the batches made of their frames."""
