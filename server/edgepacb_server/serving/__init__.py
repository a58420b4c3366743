"""The live server: sockets, sessions, results, and the watch that it keeps on its own certificate."""
