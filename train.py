"""`python train.py ...` is `muselets train ...`."""

import sys

from muselets.commands.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
