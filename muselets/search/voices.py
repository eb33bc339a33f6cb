"""The lines of a piece along which a phrase may run.

Written lines are the top line of each staff and of each voice. Where notes sound together, every note also
belongs to one followed line: each chord continues the lines that have just ended, by the smallest steps and
without crossing. A junction is a step that was a close second, so that one wrong turn loses no phrase.
"""

from typing import NamedTuple

import numpy as np

from muselets.compiled import kernel
from muselets.score import Notes
from muselets.score.lines import Lines, chord_numbers, staff_lines, voice_lines

# What a step costs, in semitones of leap. Chosen on the fugues of the Well-Tempered Clavier, book 1.
_NEW_LINE = 18.0
_REST = 5.0
_REST_PER_QUARTER = 1.5
_LEAP_AFTER_REST = 0.4  # a factor
_OVERLAP = 10.0  # times the share of the shorter note for which both sound
_OTHER_STAFF = 4.0
_OTHER_VOICE = 5.0
_CROSSING = 3.0  # for each held note that it passes
_SKIP = 3.0  # of a junction across a rest in which the line went on
_JUNCTION_LIMIT = 20.0

_MAX_OVERLAP = 1.0
_GAP = 0.55  # a gap of up to this share of the way to the next note is articulation, not a rest
_LONGEST_REST = 4.0  # quarter notes
_LONGEST_SKIP = 1.1
_JUNCTIONS_PER_NOTE = 2
# These keep the work linear in the notes.
_MAX_CHORD = 24
_MAX_RECENT = 48


class Voices(NamedTuple):
    """Rows of the notes, line after line, with a flag on each line's last."""

    written: np.ndarray
    written_ends: np.ndarray
    followed: np.ndarray
    followed_ends: np.ndarray
    junctions: np.ndarray  # pairs of places in `followed`, from and to
    onset: np.ndarray  # for each note; those of a played chord share one


def voices_of(notes: Notes) -> Voices:
    """Pass `notes.pitched()`."""
    staff = notes.part.astype(np.int64) << 16 | notes.staff
    tops = _rows_by_line(staff_lines(notes))
    alone = np.zeros(len(notes), bool)
    alone[np.concatenate(tops)] = True
    written, onset = tops, notes.onset.copy()
    followed, junctions, size = [], [np.zeros((0, 2), np.int64)], 0
    if not alone.all() or notes.voice.any():
        known = {line.tobytes() for line in tops}
        voices = _rows_by_line(voice_lines(notes))
        written = tops + [line for line in voices if len(line) > 1 and line.tobytes() not in known]
        for rows in _instruments(notes, staff):
            if not alone[rows].all():
                lines, links, onset[rows] = _followed_lines(notes[rows], staff[rows])
                followed.append((rows[lines[0]], lines[1]))
                junctions.append(links + size)
                size += len(rows)
    ends = np.zeros(sum(map(len, written)), bool)
    ends[np.cumsum(list(map(len, written))) - 1] = True
    rows, last = map(np.concatenate, zip((np.zeros(0, np.int64), ends[:0]), *followed, strict=True))
    return Voices(np.concatenate(written), ends, rows, last, np.concatenate(junctions), onset)


def _rows_by_line(lines: Lines) -> list[np.ndarray]:
    return np.split(lines.rows, np.flatnonzero(np.diff(lines.line)) + 1)


def _instruments(notes: Notes, staff: np.ndarray) -> list[np.ndarray]:
    """The rows of each part. A piece of two staves is taken for one keyboard, however the file has them."""
    if len(np.unique(staff)) <= 2:
        return [np.arange(len(notes))]
    order = np.argsort(notes.part, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(notes.part[order])) + 1)


def _followed_lines(
    notes: Notes, staff: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
    chord = chord_numbers(notes)
    firsts = np.flatnonzero(np.diff(chord, prepend=-1))
    onset = np.repeat(notes.onset[firsts], np.diff(firsts, append=len(notes)))
    order = np.lexsort((notes.pitch, chord))
    columns = onset, notes.onset + notes.duration, notes.pitch, staff, notes.voice.astype(np.int64)
    line, others = _follow(np.append(firsts, len(notes)), *(column[order] for column in columns))
    by_line = np.argsort(line, kind="stable")
    place = np.empty_like(by_line)
    place[by_line] = np.arange(len(notes))
    targets, nth = np.nonzero(others >= 0)
    junctions = np.column_stack([place[others[targets, nth]], place[targets]])
    return (order[by_line], np.diff(line[by_line], append=-1) != 0), junctions, onset


@kernel()
def _follow(
    chords: np.ndarray,
    onset: np.ndarray,
    end: np.ndarray,
    pitch: np.ndarray,
    staff: np.ndarray,
    voice: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each note's line, and the other notes that it might follow, or -1. Each chord rises in pitch."""
    line = np.arange(len(onset))
    others = np.full((len(onset), _JUNCTIONS_PER_NOTE), -1)
    continued = np.zeros(len(onset), np.bool_)
    recent = np.empty(0, np.int64)  # the notes that may yet be followed, lowest first
    for chord in range(len(chords) - 1):
        new = np.arange(max(chords[chord], chords[chord + 1] - _MAX_CHORD), chords[chord + 1])
        now = onset[new[0]]
        cost, rests = _step_costs(recent, new, onset[chords[chord] - 1], onset, end, pitch, staff, voice)
        taken = continued[recent]
        for j, i in enumerate(_pairing(cost, taken)):
            if i >= 0:
                line[new[j]], continued[recent[i]], cost[i, j] = line[recent[i]], True, np.inf
            # Only a note that enters after a rest may skip what else followed the note before it.
            for other in range(len(recent)):
                if rests[other] and taken[other]:
                    cost[other, j] += _SKIP if i < 0 or rests[i] else np.inf
            for nth in range(min(_JUNCTIONS_PER_NOTE, len(recent))):
                other = int(np.argmin(cost[:, j]))
                if cost[other, j] < _JUNCTION_LIMIT:
                    others[new[j], nth], cost[other, j] = recent[other], np.inf

        kept, size = np.empty(len(recent) + len(new), np.int64), 0
        for note in recent:
            kept[size] = note
            size += now - end[note] < (_LONGEST_SKIP if continued[note] else _LONGEST_REST)
        for at, note in enumerate(new):
            kept[size + at] = note
        recent = kept[: size + len(new)]
        if len(recent) > _MAX_RECENT:
            recent = recent[np.argsort(_LONGEST_REST * continued[recent] - end[recent])[:_MAX_RECENT]]
        for at in range(1, len(recent)):  # by insertion, as they are nearly in order
            while at and pitch[recent[at - 1]] > pitch[recent[at]]:
                recent[at - 1], recent[at], at = recent[at], recent[at - 1], at - 1
    return line, others


@kernel()
def _step_costs(
    recent: np.ndarray,
    new: np.ndarray,
    previous_onset: float,
    onset: np.ndarray,
    end: np.ndarray,
    pitch: np.ndarray,
    staff: np.ndarray,
    voice: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """What it costs to go from each recent note to each new one, and whether a rest would lie between."""
    now = onset[new[0]]
    cost, rests = np.full((len(recent), len(new)), np.inf), np.zeros(len(recent), np.bool_)
    for i, tail in enumerate(recent):
        gap = now - end[tail]
        rests[i] = gap > _GAP * (now - onset[tail]) or end[tail] <= previous_onset + 1e-6
        for j, note in enumerate(new):
            overlap = max(-gap, 0) / (min(end[tail] - onset[tail], end[note] - now) + 1e-6)
            if overlap > _MAX_OVERLAP:
                continue
            low, high = min(pitch[note], pitch[tail]), max(pitch[note], pitch[tail])
            step = high - low + _OVERLAP * overlap
            if rests[i]:
                step = _LEAP_AFTER_REST * step + _REST + _REST_PER_QUARTER * gap
            if staff[note] != staff[tail]:
                step += _OTHER_STAFF
            elif voice[note] != voice[tail]:
                step += _OTHER_VOICE
            for other in recent:
                is_held = end[other] > now + 1e-6 and end[other] - now > (end[note] - now) / 2
                if is_held and low < pitch[other] < high:
                    step += _CROSSING
            cost[i, j] = step
    return cost, rests


@kernel()
def _pairing(cost: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """For each column, its row in the cheapest pairing that keeps both in order, or -1 for a new line."""
    free = np.flatnonzero(~taken)
    total = np.zeros((len(free) + 1, cost.shape[1] + 1))
    for j in range(cost.shape[1]):
        total[0, j + 1] = total[0, j] + _NEW_LINE
        for i, row in enumerate(free):
            total[i + 1, j + 1] = min(
                total[i, j] + cost[row, j], total[i, j + 1], total[i + 1, j] + _NEW_LINE
            )
    rows, i = np.full(cost.shape[1], -1), len(free)
    for j in range(cost.shape[1] - 1, -1, -1):
        while i and total[i, j + 1] == total[i - 1, j + 1]:
            i -= 1
        if i and total[i, j + 1] == total[i - 1, j] + cost[free[i - 1], j]:
            i -= 1
            rows[j] = free[i]
    return rows
