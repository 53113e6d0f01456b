"""What belongs to a terminal: signals, captured output, tables and exit codes."""
