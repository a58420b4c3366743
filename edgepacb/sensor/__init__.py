"""The agent: its queue of accepted frames, the spool that holds them, and the thread that sends them."""
