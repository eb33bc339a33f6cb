"""A study's results in a few plain sentences, for the terminal and the report."""

from collections.abc import Iterator

from muselets.evaluation.baselines import BASELINES
from muselets.evaluation.cross_validation import Validation
from muselets.evaluation.folds import MIN_GROUPS
from muselets.evaluation.scores import clearly_better
from muselets.evaluation.sentences import Finding, counted, listed
from muselets.evaluation.study import Study

_OVERFITTING_GAP = 0.25
_TRANSFER_GAP = 0.15
_MANY_UNSEEN = 0.4


def study_findings(study: Study) -> list[Finding]:
    findings = list(_fold_findings(study))
    if study.validation:
        findings += _classifier_findings(study, study.validation)
        findings += _second_corpus_findings(study, study.validation)
    return findings + list(_topic_findings(study))


def _fold_findings(study: Study) -> Iterator[Finding]:
    folds, cv = study.folds, study.cv
    if not study.model.named_classifiers or not any(study.corpus.labels):
        return
    if folds.left_out:
        yield Finding(
            f"Too small to evaluate, with fewer than {min(MIN_GROUPS, cv.folds)} separate works, "
            f"and left out of the classifiers: {listed(folds.left_out, 20)}.",
            True,
        )
    if not folds.count:
        yield Finding("No classifier was fitted: that needs two or more labels with enough works each.", True)
    elif folds.count < cv.folds:
        yield Finding(
            f"With only {folds.count} separate works, there are {folds.count} folds, not {cv.folds}.", True
        )
    if folds.count and not cv.grouped:
        yield Finding(
            "The folds are by piece, so parts of one work are on both sides and scores run high.", True
        )


def _classifier_findings(study: Study, validation: Validation) -> Iterator[Finding]:
    name, folds = validation.best, validation.folds
    best = validation.classifiers[name]
    scores, (low, high) = best.scores, best.scores.accuracy_interval
    who = (
        f"The best of {len(validation.classifiers)} classifiers, {name},"
        if len(validation.classifiers) > 1
        else f"The {name} classifier"
    )
    yield Finding(
        f"{who} labels {scores.accuracy:.1%} of unseen pieces correctly "
        f"(95% interval {low:.0%} to {high:.0%}); its balanced accuracy is {scores.balanced_accuracy:.1%}, "
        f"where chance is {1 / len(folds.classes):.0%}."
    )
    lessons = {
        "majority": "the model has not been shown to tell these labels apart",
        "length": "the labels may differ in length rather than in style",
        "key": "the labels may differ in key rather than in style",
    } | ({"words": "the topics summarise the words but add no accuracy"} if study.topics else {})
    beaten: list[str] = []
    for baseline, lesson in lessons.items():
        outcome = validation.baselines[baseline]
        figure = f"{outcome.scores.balanced_accuracy:.1%}"
        if clearly_better(best.predicted, outcome.predicted, folds.truth, folds.groups):
            beaten.append(f"{baseline} ({figure})")
            continue
        better = clearly_better(outcome.predicted, best.predicted, folds.truth, folds.groups)
        if not (better or beaten or baseline == "majority"):
            continue  # to match a model that is at chance is no news
        yield Finding(
            f"The {baseline} baseline ({BASELINES[baseline]}) does "
            f"{'better than' if better else 'as well as'} the model, at {figure} balanced: {lesson}.",
            True,
        )
    if beaten:
        yield Finding(f"In balanced accuracy it clearly beats these baselines: {listed(beaten)}.")
    length, chance = validation.baselines["length"].scores.balanced_accuracy, 1 / len(folds.classes)
    if (
        any(each.startswith("length") for each in beaten)
        and length - chance > (scores.balanced_accuracy - chance) / 2
    ):
        yield Finding(
            "Length alone goes more than half of the way from chance, so it may be helping the model.", True
        )
    if (best.training_accuracy or 0) - scores.accuracy > _OVERFITTING_GAP:
        yield Finding(
            f"It scores {best.training_accuracy:.0%} on its own training pieces, a sign of overfitting.", True
        )
    if validation.unseen_share > _MANY_UNSEEN and not study.encoded.encoder.reads_notes:
        yield Finding(
            f"{validation.unseen_share:.0%} of the test pieces' words were unseen in training.", True
        )


def _second_corpus_findings(study: Study, validation: Validation) -> Iterator[Finding]:
    if (second := study.second) is None:
        return
    balanced, chance = second.classifiers[validation.best].balanced_accuracy, 1 / len(second.classes)
    text = (
        f"On the second corpus ({counted(second.pieces, 'piece')}), choosing among the "
        f"{len(second.classes)} labels that both have, {validation.best} has a balanced accuracy of "
        f"{balanced:.1%}, where chance is {chance:.0%}."
    )
    falls = validation.classifiers[validation.best].scores.balanced_accuracy - balanced > _TRANSFER_GAP
    yield Finding(text + " Much of what it learned belongs to the first corpus's sources." * falls, falls)
    if second.copies:
        yield Finding(f"Left out of that: {counted(second.copies, 'piece')} that training also had.", True)


def _topic_findings(study: Study) -> Iterator[Finding]:
    if not study.topics:
        return
    if heldout := study.heldout:
        yield Finding(
            f"The {counted(len(study.topics), 'topic')} have a perplexity of {heldout.perplexity:,.1f} on "
            f"{counted(heldout.pieces, 'held-out piece')}"
            + f", leaving out the {heldout.unseen_share:.1%} of their words that training lacked"
            * (heldout.unseen_share > 0)
            + "."
        )
    if study.encoded.encoder.reads_notes:
        return
    hint = ". Set words.transpose=true to compare pieces in one key" * (
        getattr(study.model.words, "transpose", None) is False
    )
    for tracked, what in [
        ("key", f"the key or mode more than anything else{hint}"),
        ("length", "the length of the piece more than anything else"),
        ("one piece", "one piece, which supplies over half of the words"),
    ]:
        if numbers := [str(topic.number) for topic in study.topics if topic.tracks == tracked]:
            subject = (
                f"Topics {listed(numbers, 12)} follow" if len(numbers) > 1 else f"Topic {numbers[0]} follows"
            )
            yield Finding(f"{subject} {what}.", True)
