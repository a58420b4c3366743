"""The subcommands that need the `server` extra. Each module has `add_arguments` and `run`."""
