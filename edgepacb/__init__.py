"""The sensor side of edgepacb."""
