"""`python -m vemodels`."""

from vemodels.experiments.cli import main

if __name__ == "__main__":
    main()
