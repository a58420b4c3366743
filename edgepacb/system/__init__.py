"""What a long-running process owes its host: systemd's notices, and logs that do not flood."""
