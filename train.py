"""`python train.py ...` is `muselets train ...`."""

from muselets.commands.main import script

if __name__ == "__main__":
    script("train")
