"""`python -m ndfuse` is the `ndfuse` command."""

from ndfuse.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
