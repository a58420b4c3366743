"""What a long-running process owes its host: systemd's notices, quiet logs, and threads that let it exit."""
