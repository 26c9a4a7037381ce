"""`python -m csiloop.sim.cli`."""

from . import main

if __name__ == "__main__":
    main()
