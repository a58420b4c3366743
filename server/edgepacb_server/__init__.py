"""The server side of edgepacb."""
