"""Notes collected staff by staff and timed from the start of their bar, as XML formats give them."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from muselets.score import Bars, Notes, Piece
from muselets.score.assemble import MOST_WARNINGS, assemble, steps_in
from muselets.score.limits import MAX_NOTES, check_limit

# `staff` is where a note is printed and `home` where its voice belongs. Both count through the whole score.
COLUMNS = ("bar", "offset", "duration", "pitch", "step", "staff", "home", "voice", "flags")
GRACE, UNPITCHED, CUE, HIDDEN, TIED_ON, TIED_BACK = (1 << bit for bit in range(6))
DIAMOND = 1 << 6  # the notehead of a string that is only touched
AFTER = 1 << 7  # a grace note that belongs to the note before it
FIXED_OCTAVE = 1 << 8  # the file gives the sounding octave
CLOSE = 1e-6  # quarter notes
MOST_VOICES = 1000  # in a part
KOMA = 12 / 53  # the step of Turkish makam theory, in semitones
_NOTE_VALUES = "long breve whole half quarter eighth 16th 32nd 64th 128th 256th 512th 1024th"
QUARTERS = {name: 16 / 2**index for index, name in enumerate(_NOTE_VALUES.split())}

_DOUBLED = 0.9  # of a staff's notes
# Semitones from a stopped note to the place where the string is touched, and to the harmonic that is heard.
_HARMONICS = {3: 31, 4: 28, 5: 24, 7: 19, 9: 28, 12: 12}
_MOST_STRINGS = 12

Row = tuple[float, ...]  # starts with the bar and the offset
OctaveLine = tuple[float, float, int]  # start, end (which is not under it) and semitones


class BarError(Exception):
    """A fault that costs one bar of one staff."""


def repeat_bars(
    rows: list[Row],
    held: dict[tuple[int, int], list[int]],
    signs: Mapping[tuple[int, int], int],
    lengths: Sequence[float],
) -> None:
    """Add the notes that repeat signs stand for.

    By staff and bar, `held` has the indices of the rows, and `signs` how many bars back a sign points.
    """
    for (staff, bar), back in sorted(signs.items()):
        if back <= bar < len(lengths) and not held.get((staff, bar)):
            first, source = len(rows), [rows[index] for index in held.get((staff, bar - back), ())]
            rows += [(bar, *row[1:]) for row in source if row[1] < lengths[bar] - CLOSE]
            held[staff, bar] = list(range(first, len(rows)))
            check_limit(len(rows), MAX_NOTES, "notes")


def table_of(rows: Sequence[Row], columns: Sequence[str] = COLUMNS) -> np.ndarray:
    """A structured array with a float field for each column."""
    check_limit(len(rows), MAX_NOTES, "notes")
    cells = np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * len(columns))
    return cells.view([(name, np.float64) for name in columns])


def onsets(table: np.ndarray, bars: Bars) -> np.ndarray:
    return bars.onset[table["bar"].astype(np.intp)] + table["offset"]


def without_ossias(table: np.ndarray, ossias: Sequence[int]) -> np.ndarray:
    """Leave out the staves that are played only in place of others, unless there are no others."""
    is_ossia = np.isin(table["home"], ossias) if ossias else np.True_
    return table if is_ossia.all() else table[~is_ossia]


def without_doubles(table: np.ndarray, suspects: Sequence[int], part_of: Sequence[int]) -> np.ndarray:
    """Leave out each suspect staff, such as tablature, that shows the notes of its part a second time.

    Of suspects that double each other, the first listed stays.
    """
    if not suspects:
        return table
    notes_of: dict[int, set[tuple[float, ...]]] = {staff: set() for staff in range(len(part_of))}
    columns = (table["home"], table["bar"], table["offset"].round(4), table["pitch"] % 12)
    for home, *note in zip(*(column.tolist() for column in columns), strict=True):
        notes_of[home].add(tuple(note))
    heard: dict[int, set[tuple[float, ...]]] = {part: set() for part in part_of}
    for staff in notes_of.keys() - set(suspects):
        heard[part_of[staff]] |= notes_of[staff]
    doubles = []
    for staff in suspects:
        if len(notes_of[staff] & heard[part_of[staff]]) > _DOUBLED * len(notes_of[staff]):
            doubles.append(staff)
        else:
            heard[part_of[staff]] |= notes_of[staff]
    return table[~np.isin(table["home"], doubles)]


def with_harmonics(table: np.ndarray) -> np.ndarray:
    """Replace the stopped and touched noteheads of each artificial harmonic by the note that is heard.

    The notes of a chord are neighbours in the table.
    """
    flags = table["flags"].astype(np.intp)
    touched = flags & (DIAMOND | UNPITCHED) == DIAMOND
    if not touched.any():
        return table
    is_head = np.any([np.diff(table[name], prepend=-1) for name in ("bar", "offset", "home", "voice")], 0)
    is_head |= np.diff(flags & GRACE, prepend=0) != 0
    return table[sound_harmonics(table["pitch"], table["step"], touched, chords_with(touched, is_head))]


def chords_with(marked: np.ndarray, is_head: np.ndarray) -> list[slice]:
    """The rows of each chord that has a marked note."""
    heads = np.append(np.flatnonzero(is_head), len(marked))
    ends = np.unique(heads.searchsorted(np.flatnonzero(marked), "right"))
    return [slice(heads[end - 1], heads[end]) for end in ends.tolist() if end]


def sound_harmonics(
    pitch: np.ndarray, step: np.ndarray, touched: np.ndarray, chords: list[slice]
) -> np.ndarray:
    """Raise each stopped note to its harmonic, in place. Returns the mask of the noteheads that sound."""
    kept = np.ones(len(pitch), bool)
    for chord in chords:
        for head, rise in _rises(pitch[chord].tolist(), touched[chord].tolist()).items():
            row = chord.start + head
            kept[row] = rise > 0
            pitch[row] += rise
            if step[row] >= 0:
                step[row] = (step[row] + steps_in(rise)) % 7
    return kept


def _rises(pitches: Sequence[float], touched: Sequence[bool]) -> dict[int, int]:
    """How many semitones higher each notehead of a chord's harmonics sounds, or 0 where it does not sound."""
    rises: dict[int, int] = {}
    if len(pitches) > _MOST_STRINGS:
        return rises
    for diamond in (head for head, is_touched in enumerate(touched) if is_touched):
        gaps = {head: pitches[diamond] - pitch for head, pitch in enumerate(pitches) if not touched[head]}
        if below := [head for head, gap in gaps.items() if gap in _HARMONICS and head not in rises]:
            stopped = min(below, key=lambda head: abs(gaps[head] - 5))  # a fourth is the usual reach
            rise = _HARMONICS[round(gaps[stopped])]
            is_printed = -rise + gaps[stopped] in gaps.values()
            rises[diamond], rises[stopped] = 0, 0 if is_printed else rise
    return rises


def with_octave_lines(
    table: np.ndarray, bars: Bars, lines: Mapping[int, Iterable[OctaveLine]], by: str
) -> np.ndarray:
    """Shift the pitches under each staff's lines. `by` is the column that says which staff a note is on."""
    if not lines:
        return table
    times = onsets(table, bars) + CLOSE
    flags = table["flags"].astype(np.intp)
    times[flags & AFTER > 0] -= 2 * CLOSE
    order = np.flatnonzero(flags & (UNPITCHED | FIXED_OCTAVE) == 0)
    order = order[table[by][order].argsort(kind="stable")]
    sorted_keys = table[by][order]
    for key, spans in lines.items():
        edges, shifts = [-np.inf], [0]
        for start, end, semitones in sorted(spans):
            if end > start:
                edges[-1] = min(edges[-1], start)  # a line that starts under another takes over from it
                edges += (start, end)
                shifts += (semitones, 0)
        rows = order[sorted_keys.searchsorted(key) : sorted_keys.searchsorted(key, "right")]
        table["pitch"][rows] += np.array(shifts)[np.searchsorted(edges, times[rows], "right") - 1]
    return table


def piece_of(
    table: np.ndarray, bars: Bars, part_of: Sequence[int], names: Sequence[str], **about: Any
) -> Piece:
    """`part_of` gives each staff's part, in rising order. `about` goes to `flagged_piece`."""
    parts = np.asarray(part_of, np.intp)
    home, staff = table["home"].astype(np.intp), table["staff"].astype(np.intp)
    part = parts[home]
    staff = np.where(parts[staff] == part, staff, home)
    # Voices are numbered within their part, from its top staff down.
    voices, rank = np.unique(home * MOST_VOICES + table["voice"].astype(np.intp), return_inverse=True)
    voice = rank - np.searchsorted(parts[voices // MOST_VOICES], part)
    check_limit(voice.max(initial=0) + 1, MOST_VOICES, "voices in a part")
    columns = {name: table[name] for name in ("duration", "pitch", "bar", "step", "flags")}
    places = {"part": part, "staff": staff - np.searchsorted(parts, part), "voice": voice}
    return flagged_piece({"onset": onsets(table, bars), **columns, **places}, bars, names, **about)


def flagged_piece(
    columns: dict[str, np.ndarray], bars: Bars, names: Sequence[str], warnings: Sequence[str], **about: Any
) -> Piece:
    """From columns of the note table, and one of flags. `about` holds the title and the tune."""
    flags = columns.pop("flags").astype(np.intp)
    marks = {"grace": GRACE, "unpitched": UNPITCHED, "cue": CUE, "hidden": HIDDEN}
    notes = Notes.from_columns(**columns, **{name: flags & bit for name, bit in marks.items()})
    tied_on, tied_back = flags & TIED_ON, flags & TIED_BACK
    # Some exporters, such as Dolet for Sibelius, hardly ever mark where a tie stops.
    arrivals = tied_back if 2 * np.count_nonzero(tied_back) > np.count_nonzero(tied_on) else None
    shown = list(dict.fromkeys(warnings))[:MOST_WARNINGS]
    return assemble(notes, bars, names, tied_on=tied_on, tied_back=arrivals, warnings=shown, **about)
