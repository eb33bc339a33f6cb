"""One self-contained page for each command, with its figures and notation."""
