"""`python -m planyard` is the `planyard` command."""

from planyard.cli import main

main()
