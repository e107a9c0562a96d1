"""`python -m interp.cli`."""

from .main import main

main()
