"""Lets `python -m knngraph` run the command line."""

from knngraph.cli.main import main

if __name__ == "__main__":
    main()
