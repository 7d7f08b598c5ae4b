"""The `puffer` command: the only code that prints errors or exits."""
