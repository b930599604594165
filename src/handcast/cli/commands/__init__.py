"""One module a subcommand. They import their work inside `main`, so that `--help` is quick."""
