"""What is known of a function before it runs: its source, its variables and its shell."""
