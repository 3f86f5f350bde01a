"""The job file and the party file."""
