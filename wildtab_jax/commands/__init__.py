"""One file for each command. The command line and the Python interface both call these."""
