"""One file per subcommand. Each defines `command`."""
