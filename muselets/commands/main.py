"""The `muselets` entry point and its help. It imports nothing heavy, so mistakes are answered at once."""

import gc
import io
import signal
import sys
from collections.abc import Sequence

from muselets.errors import EXPECTED, MuseletsError, one_line

_INTERRUPTED = 130

COMMANDS = {
    "train": "Read a corpus, fit topics, cross-validate classifiers, save a checkpoint and a report",
    "select_k": "Compare numbers of topics",
    "analyze": "Study the dictionary itself: frequent words, Zipf's law, entropy classes",
    "predict": "Label or date new pieces, and say which bars show it",
    "search": "Find a phrase in any key, or similar pieces",
}

_WORDS = "  words=           pitch_class, measure, ngram, muselets, remi, style, performance"

_DETAILS = {
    "train": f"""\
Examples:
  muselets train model=lda k=10                      the demo corpus
  muselets train data.path="scores/Dvořák, A."       labels from labels.csv or sub-folders
  muselets train data.path=scores experiment=attribution
  muselets train -m model=lda k=5,10,20              a sweep, ending with one table
In a checkout, `python train.py ...` is `muselets train ...`.

Settings (default first):
{_WORDS}
  model=           lda, prodlda, key_lda, embeddings, none
  model.inference= vem, cvb0, gibbs, online
  k=10 seed=0
  classifier=      paper (the next five), knn, svm, forest, pca_mlp, pda, ridge, profile, none
  cv.folds=10 cv.repeats=3 cv.grouped=true
  experiment=      genres, musicians, profiles, attribution, performance, topics, dating
  by=year          topics and words against a column of the label table, or label, key or mode
  target=year      estimate a number in place of a label
  unit=            for those two, the column whose pieces count as one; the composer or label if unset
  data.test_path=  a second corpus to score, with data.test_labels= for its label table
  candidate=       a label to set against all others: is it by X?
  model._target_=  your own class; so too words._target_= and classifier._target_=
  trainer.accelerator=auto trainer.devices=1 trainer.max_epochs=, and Lightning's other arguments
  logger=          tensorboard, csv, none
  resume=          the unfinished checkpoint of an interrupted run""",
    "select_k": f"""\
Examples:
  muselets select_k data.path=scores
  muselets select_k data.path=scores k_values=[2,4,8,16] words=ngram

Settings (default first):
{_WORDS}
  model=           lda, prodlda
  k_values=        the numbers of topics to compare""",
    "analyze": f"""\
Examples:
  muselets analyze data.path=scores
  muselets analyze data.path=scores words=ngram words.n=4

Settings (default first):
{_WORDS}
  by=year          words against a column of the label table, or label, key or mode
  unit=            the column whose pieces count as one; the composer or label if unset
  export=true      also write the words bar by bar, and the matrix of counts""",
    "predict": """\
Examples:
  muselets predict checkpoint=checkpoints/NAME.ckpt data.path=song.mxl
  muselets predict checkpoint=checkpoints/NAME.ckpt data.path=new_scores classifier=svm

Settings:
  checkpoint=      a file that `muselets train` wrote
  classifier=      one of the checkpoint's; its best by default
  passages=3       telling passages per label; 0 skips them
  window=24        also judge each stretch of so many bars
  bars=30-60       judge only these bars
  trust=[package]  let the checkpoint import its parts from that package""",
    "search": """\
Examples:
  muselets search data.path=scores query="E4 E4 F4 G4"
  muselets search data.path=scores query="EEFG GFED|"
  muselets search data.path=scores like=song.mid

Settings:
  query=           note names or ABC
  rhythm=false     true keeps only matches with the query's rhythm
  near=200         near matches to list after the exact ones
  like=            a score, to rank pieces by their likeness to it""",
}

_SHARED = """\
For every command:
  data.path=       a score or a folder (MusicXML, MuseScore, MEI, MIDI, kern, ABC); unset, the demo
  data.labels=     a label table kept elsewhere
  data.columns.path= .label= .group= .split=   which of its columns holds each
  data.versions=true  versions of one piece share a group
  data.classes=    keep only these labels, as in [Bach,Haydn]
  output_dir=      a new dated folder under outputs/ if unset
  cache_dir=       your cache folder if unset
  report=false     skip report.html
  -m               sweep over comma-separated values
  --cfg job        list every setting"""


def script(*command: str) -> None:
    """`main` on the command line, for a process that ends with it."""
    main([*command, *sys.argv[1:]])
    gc.collect()  # which closes any file that a user's part left open
    gc.freeze()  # or the user waits while Python searches torch and Lightning for cycles, several times


def main(arguments: Sequence[str] | None = None) -> None:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks a sharp sign still gets the table
        sys.stdout.reconfigure(errors="replace")
    # A kill then unwinds as Ctrl-C does, and removes what is half written.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _dispatch(command, rest)
    except EXPECTED as error:
        sys.exit(f"Error: {one_line(error)}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(_INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, before)


def _dispatch(command: str, arguments: list[str]) -> None:
    if command in ("-h", "--help", "help"):
        print("muselets reads music as text.\n\nUsage: muselets COMMAND [key=value ...]\n")
        print(*(f"  {name:<10}{job}" for name, job in COMMANDS.items()), sep="\n")
        print("\nExamples:\n  muselets train model=lda k=10\n  muselets train data.path=scores")
        print("  muselets predict --help")
    elif command == "--version":
        from importlib.metadata import version

        print(version("muselets"))
    elif command not in COMMANDS:
        raise MuseletsError(f"there is no command '{command}'. Choose from {', '.join(COMMANDS)}")
    elif {"-h", "--help"} & set(arguments):
        usage = f"Usage: muselets {command} [key=value ...]"
        print(f"{COMMANDS[command]}.", usage, _DETAILS[command], _SHARED, sep="\n\n")
    else:
        from muselets.commands.launch import launch

        launch(command, arguments)
