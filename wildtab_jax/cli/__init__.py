"""The command line: its flags, and which command they call."""
