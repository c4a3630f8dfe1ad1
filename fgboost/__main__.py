"""`python -m fgboost` is the `fgboost` command."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
