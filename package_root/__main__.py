"""`python -m item2vec` is the `item2vec` command."""

from item2vec.cli.main import main

if __name__ == "__main__":
    main()
