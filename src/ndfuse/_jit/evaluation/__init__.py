"""The front end: it evaluates statements as far as it can, and guards all that it reads."""
