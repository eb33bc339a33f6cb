"""Read one score's records in order. All tokens on a line start together, and that keeps the time."""

import re

import numpy as np

from muselets.errors import ReadError
from muselets.readers.kern import tokens
from muselets.readers.kern.parts import parts_of, places
from muselets.readers.kern.spines import Spines
from muselets.readers.numbering import numbered_bars
from muselets.score import Notes, Piece
from muselets.score.assemble import assemble
from muselets.score.limits import MAX_BARS, MAX_NOTES, check_limit
from muselets.score.time import TICK_TOLERANCE, TICKS_PER_QUARTER

Record = tuple[int, str]  # line number and text

_BAR_NUMBER = re.compile(r"=[^\d\t]{0,3}(\d{1,9}[a-z]?)")
_ROW_WIDTH = 3 + len(tokens.Note._fields)


def read_score(records: list[Record], title: str, tune: str) -> Piece:
    first_number, first = records[0]
    if "\t" not in first and " " in first:
        raise ReadError(f"line {first_number}: spaces separate the spines, where Humdrum needs tabs")
    score = _Score(len(first.split()))
    for number, line in records:
        try:
            score.read(number, line)
        except ReadError as error:
            raise ReadError(f"line {number}: {error.reason}") from None
    return score.piece(title, tune)


class _Score:
    def __init__(self, columns: int) -> None:
        self.spines = Spines(columns)
        self.now: float = 0  # in ticks, the earliest that the next line can start
        self.rows: list[float] = []  # flat: onset, bar, lane and a tokens.Note for each note
        self.bar_onsets: list[float] = []
        self.meters: list[tuple[int, int]] = []
        self.printed: dict[int, str] = {}
        self.next_number: str | None = ""  # set between a bar line and the first data after it
        self.warnings: dict[str, int] = {}  # with the line where each first applies

    def read(self, number: int, line: str) -> None:
        fields = line.split("\t")
        if " \t" in line or "\t " in line or "" in fields:
            fields = [text for field in fields if (text := field.strip())]
        if not self.spines.all:
            self.warnings.setdefault("text after the end of the score (*-) is ignored", number)
        elif len(fields) != len(self.spines.all):
            raise ReadError(f"it has {len(fields)} fields for {len(self.spines.all)} spines")
        elif line[0] == "*":
            self.spines.interpret(fields)
        elif line[0] == "=":
            match = _BAR_NUMBER.search(line)
            self.next_number = match[1] if match else self.next_number or ""
        else:
            self._data(number, fields)

    def _data(self, number: int, fields: list[str]) -> None:
        starting = []
        now = self.now
        for column, spine in self.spines.kern:
            if (text := fields[column]) != ".":
                starting.append((spine, tokens.token(text)))
                if spine.end > now:
                    now = spine.end
        if not starting:
            return
        if self.next_number is not None:
            self._start_bar(now)
        rows, bar, moves_on = self.rows, len(self.bar_onsets) - 1, False
        for spine, (duration, notes) in starting:
            if spine.end and abs(spine.end - now) > TICK_TOLERANCE:
                self.warnings.setdefault("the spines' rhythms do not add up alike", number)
            if duration:
                spine.end, moves_on = now + duration, True
            elif duration is None and notes:
                self.warnings.setdefault("a note with no length is read as a grace note", number)
            if not spine.alternative:
                for note in notes:
                    rows += (now, bar, spine.lane)
                    rows += note
        if len(rows) > MAX_NOTES * _ROW_WIDTH:
            check_limit(len(rows) // _ROW_WIDTH, MAX_NOTES, "notes")
        after = now + TICK_TOLERANCE
        self.now = (
            min([s.end for _, s in self.spines.kern if s.end > after], default=now) if moves_on else now
        )

    def _start_bar(self, onset: float) -> None:
        if self.bar_onsets and onset - self.bar_onsets[-1] <= TICK_TOLERANCE:
            del self.bar_onsets[-1], self.meters[-1]
        if self.next_number:
            self.printed[len(self.bar_onsets)] = self.next_number
        self.bar_onsets.append(onset)
        self.meters.append(self.spines.meter)
        self.next_number = None
        check_limit(len(self.bar_onsets), MAX_BARS, "bars")

    def piece(self, title: str, tune: str) -> Piece:
        parts = parts_of(self.spines)
        if not parts:
            raise ReadError("it has no **kern spine")
        if not self.bar_onsets:
            raise ReadError("it has no notes")
        onset, bar, lane, duration, pitch, step, unpitched, hidden, tied_on = (
            np.array(self.rows, float).reshape(-1, _ROW_WIDTH).T
        )
        end = max(self.now, np.max(onset + duration, initial=0))
        lengths = np.diff([*self.bar_onsets, end]) / TICKS_PER_QUARTER
        bars = numbered_bars(lengths.tolist(), self.meters, self.printed)
        part, staff, voice, percussion = np.array(places(self.spines, parts))[lane.astype(int)].T
        notes = Notes.from_columns(
            onset=onset / TICKS_PER_QUARTER,
            duration=duration / TICKS_PER_QUARTER,
            pitch=pitch,
            bar=bar,
            part=part,
            staff=staff,
            voice=voice,
            step=step,
            grace=duration == 0,
            unpitched=unpitched + percussion,
            hidden=hidden,
        )
        names = [
            next((track.name for track in tracks if track.name), tracks[0].instrument) for tracks in parts
        ]
        warnings = [f"line {number}: {warning}" for warning, number in self.warnings.items()]
        if self.spines.all:
            warnings.append("it ends without *-, so it may be cut short")
        return assemble(notes, bars, names, tied_on=tied_on > 0, title=title, tune=tune, warnings=warnings)
