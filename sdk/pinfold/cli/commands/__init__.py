"""A file for each group of commands. `pinfold.cli.table` names them, and loads one at a time."""
