"""A study's results in a few plain sentences, for the terminal and the report."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from muselets.corpus import Corpus
from muselets.evaluation.baselines import BASELINES
from muselets.evaluation.folds import MIN_GROUPS
from muselets.evaluation.scores import Comparison, clearly_better
from muselets.evaluation.strangers import stranger_findings
from muselets.evaluation.topic_advice import topic_advice
from muselets.pipeline.encoder import take_rows
from muselets.pipeline.model import MusicModel
from muselets.pipeline.predictions import Predictions
from muselets.sentences import Finding, counted, listed
from muselets.words.performance import performance_notices

if TYPE_CHECKING:
    from muselets.evaluation.held_back import HeldBack
    from muselets.studies.study import Study

_TRANSFER_GAP = 0.15
_MANY_UNSEEN = 0.4
_PIECES_INSPECTED = 5000
_LESSONS = {
    "majority": "the model has not been shown to tell these labels apart",
    "length": "the labels may differ in length rather than in style",
    "key": "the labels may differ in key rather than in style",
    "words": "counting the words is enough to tell these labels apart",
}


def study_findings(study: "Study") -> list[Finding]:
    findings = list(_fold_findings(study))
    if study.validation and study.is_cross_validated:
        findings += _validation_findings(study.validation)
        if (unseen := study.validation.unseen_share) > _MANY_UNSEEN:
            findings.append(Finding(f"{unseen:.0%} of the test pieces' words were unseen in training.", True))
    if study.test:
        findings += _test_findings(study, study.test)
    if study.model.classifiers_:
        findings += stranger_findings(study.model)
    findings += performance_findings(study.corpus, study.model)
    notes = [Finding(table.note) for table in study.tables().values() if table.note]
    return findings + list(_topic_findings(study)) + notes


def source_findings(predictions: Predictions) -> list[Finding]:
    """Says so if new pieces are encoded otherwise than the training pieces."""
    differences = Counter(filter(None, predictions.source_differences or ()))
    if not differences:
        return []
    count, total = differences.total(), len(predictions.labels)
    which = (
        "The piece is" if total == 1 else f"{count:,} of the {total:,} pieces {'is' if count == 1 else 'are'}"
    )
    [(commonest, _)] = differences.most_common(1)
    text = f"{which} notated differently from the training pieces, mainly in the {commonest}."
    remedy = "Where that would mislead, the model compared only what stays the same in any edition."
    return [Finding(f"{text} {remedy}", True)]


def performance_findings(corpus: Corpus, model: MusicModel) -> list[Finding]:
    """Says so if pieces have no real bars, or only some labels are performances."""
    rows = np.arange(0, len(corpus), len(corpus) // _PIECES_INSPECTED + 1)
    notices = performance_notices(
        take_rows(corpus.pieces, rows), [corpus.labels[row] for row in rows], model.words
    )
    return [Finding(text, True) for text in notices]


def _fold_findings(study: "Study") -> Iterator[Finding]:
    folds, asked = study.folds, getattr(study.cv, "folds", 0)
    if study.corpus is not study.whole_corpus:
        held = len(study.whole_corpus) - len(study.corpus)
        yield Finding(
            f"The table's split holds back {counted(held, 'piece')}, so there is no cross-validation."
        )
    elif any(study.corpus.splits) and folds.splits and asked:
        yield Finding("The label table's split has no test pieces, so all pieces are cross-validated.")
    if not study.model.named_classifiers or not any(study.corpus.labels):
        return
    if not study.model.classifiers_:
        yield Finding("No classifier was fitted: that needs two or more labels.", True)
        return
    if folds.too_small and not (study.test and study.test.is_split):
        yield Finding(
            f"Too small to cross-validate, with fewer than {min(MIN_GROUPS, asked)} groups: "
            f"{listed(folds.too_small, 20)}. The model still learns them, but nothing shows how well.",
            True,
        )
    if not folds.splits:
        yield Finding(
            "With too few groups to test on, the model's confidence is not calibrated, and may be too high.",
            True,
        )
    elif study.is_cross_validated and folds.count < asked:
        yield Finding(f"With only {folds.count} groups, there are {folds.count} folds, not {asked}.", True)
    if folds.splits_groups:
        yield Finding(
            "The model was tested on pieces whose groups it had learned from, so its scores run high.", True
        )


def _validation_findings(validation: Comparison) -> Iterator[Finding]:
    accuracy, best = validation.headline.scores.in_words("unseen pieces"), validation.best
    if (count := len(validation.classifiers)) == 1:
        yield Finding(f"The {best} classifier {accuracy}")
    else:
        yield Finding(
            f"The best of {count} classifiers (chosen without looking at the pieces under test) {accuracy}"
        )
        yield Finding(f"Overall {best} does best, so the saved model uses it.")
    yield from _baseline_findings(validation, "")


def _baseline_findings(comparison: Comparison, where: str) -> Iterator[Finding]:
    """`where` ends in a space, or is empty."""
    model, truth, groups = comparison.headline, comparison.truth, comparison.groups
    beaten: dict[str, float] = {}
    for name, baseline in comparison.distinct_baselines.items():
        figure = baseline.scores.balanced_accuracy
        if clearly_better(model.predicted, baseline.predicted, truth, groups):
            beaten[name] = figure
            continue
        is_better = clearly_better(baseline.predicted, model.predicted, truth, groups)
        if is_better or beaten or name == "majority":  # to match a model that is at chance is no news
            does = "does better than" if is_better else "does about as well as"
            text = f"{where}the {name} baseline ({BASELINES[name]}) {does} the model ({figure:.1%} balanced)"
            yield Finding(f"{text[0].upper()}{text[1:]}: {_LESSONS[name]}.", True)
    if beaten:
        figures = listed(f"{name} ({figure:.1%})" for name, figure in beaten.items())
        yield Finding(f"In balanced accuracy {where}it clearly beats these baselines: {figures}.")
    if beaten.get("length", 0) > (model.scores.balanced_accuracy + comparison.chance) / 2:
        text = f"Guessing from the length of a piece alone {where}already "
        text += f"gets {beaten['length']:.0%} right, so the model may be going partly by length."
        yield Finding(text, True)


def _test_findings(study: "Study", test: "HeldBack") -> Iterator[Finding]:
    where, best, scores = f"on {test.name} ", study.model.classifier_name(), test.unseen_scores
    if scores is None:
        yield Finding(
            f"There is no score on {test.name}: it has no new piece with one of the training labels.", True
        )
    else:
        shared = len(set(test.corpus.labels) & set(scores.classes))
        limit = (
            ""
            if test.is_split or shared == len(scores.classes)
            else f", choosing among the {shared} labels that both have"
        )
        pieces = counted(len(scores.truth), "unseen piece")
        yield Finding(f"On {test.name}{limit}, {best} {scores.headline.scores.in_words(pieces)}")
        if len(scores.headline.scores.recall) > 1:
            yield from _baseline_findings(scores, where)
        if study.validation and study.is_cross_validated and _falls(study.validation, scores):
            text = (
                "That is far below cross-validation: much of what it learned is peculiar to the first corpus."
            )
            yield Finding(text, True)
    yield from source_findings(test.predictions)
    if len(strangers := test.strangers) and test.predictions.typicality is not None:
        refused = int(test.predictions.is_refused[strangers].sum())
        yield Finding(f'It says "none of these" to {refused:,} of the {len(strangers):,} with other labels.')
    if repeats := [test.corpus.name(row) for row, seen in enumerate(test.seen) if seen]:
        text = f"Scored apart, for repeating a training piece or sharing its group: {listed(repeats, 3)}."
        if test.seen_scores:
            text += f" On those it gets {test.seen_scores.headline.scores.accuracy:.1%}, helped by memory."
        yield Finding(f"{text} See seen_in_training in test_predictions.csv.", True)


def _falls(validation: Comparison, test: Comparison) -> bool:
    """Whether a model that had learned something does much worse on the test."""
    within = validation.headline.scores
    has_learned = within.balanced_accuracy_interval[0] > validation.chance
    return has_learned and within.balanced_accuracy - test.headline.scores.balanced_accuracy > _TRANSFER_GAP


def _topic_findings(study: "Study") -> Iterator[Finding]:
    if not study.topics:
        return
    model = study.model.encoder_.topics
    if heldout := study.heldout:
        text = (
            f"On {counted(heldout.pieces, 'unseen piece')}, the topics have a perplexity of "
            f"{heldout.perplexity:,.1f}: guessing a {model.token_name} is like choosing among that many. "
            "Lower is better."
        )
        if heldout.unseen_share:
            text += f" That leaves out the {heldout.unseen_share:.1%} of their words that training lacked."
        yield Finding(text)
    if model.topic_names():  # such topics track what they are named after
        return
    yield from topic_advice(study)
    is_untransposed = getattr(study.model.words, "transpose", None) is False
    hint = ". Set words.transpose=true to compare pieces in one key" if is_untransposed else ""
    for tracked, what in [
        ("key", f"the key more than anything else{hint}"),
        ("mode", "the mode, major or minor, more than anything else"),
        ("length", "the length of the piece more than anything else"),
        ("one piece", "one piece, which supplies over half of the words"),
    ]:
        if numbers := [str(topic.number) for topic in study.topics if topic.tracks == tracked]:
            subject = (
                f"Topics {listed(numbers, 12)} follow" if len(numbers) > 1 else f"Topic {numbers[0]} follows"
            )
            yield Finding(f"{subject} {what}.", True)
