"""`python -m correlator` is the `correlator` command."""

from .console.main import main

if __name__ == "__main__":
    raise SystemExit(main())
