"""The `dreamtraj` command. Each subcommand imports its heavy libraries only once its flags are known to be good."""
