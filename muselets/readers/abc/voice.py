"""One voice as it is read: its clock, its bars, and the accidentals, ties and tuplets in force."""

from muselets.errors import ReadError
from muselets.readers.abc.fields import Settings
from muselets.readers.numbering import ROUNDING
from muselets.score.limits import MAX_BARS, MAX_NOTES, check_limit

_NATURALS = (0, 2, 4, 5, 7, 9, 11)
_STEPS_IN_SEMITONES = (0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6, 6)
_MAX_NESTING = 16

# A row of `Voice.rows`. The offset counts from the start of the bar; a layer is one of the `&` overlays.
BAR, OFFSET, DURATION, PITCH, STEP, LAYER, UNPITCHED, TIED = COLUMNS = range(8)

# Staff position (0 is middle C), written accidental in semitones, and length in units.
Note = tuple[int, float | None, float]


class Voice:
    def __init__(self, settings: Settings) -> None:
        self.rows: list[list[float]] = []
        self.bar_lengths: list[float] = []
        self.bar_meters: list[tuple[int, int]] = []
        self.bar = 0
        self.now = 0.0
        self.in_grace = False
        self.layers = 1
        self._layer = 0
        self._overlay_start: tuple[int, float] | None = None
        self._layer_at_line_end: int | None = None  # set while a line break stands for the last bar line
        self._accidentals: dict[int, float] = {}
        self._tuplets: list[tuple[float, int]] = []  # scale, notes left
        self._next_scale = 1.0
        # The last note, chord or rest: its length, and each note's row, position and alteration.
        self._last_length = 0.0
        self._last: list[tuple[list[float], int, float]] = []
        self._tied: dict[int, dict[int, float]] = {}  # by layer, the alteration at each tied position
        self.settings = settings
        self.change(settings)

    def change(self, settings: Settings) -> None:
        if settings.signature != self.settings.signature:
            self._accidentals.clear()
        self.settings = settings
        if not self.now:
            self._meter = settings.meter
        octaves, semitones = divmod(settings.transpose, 12)
        self._middle_c = 60 + 12 * (octaves + settings.octave + settings.clef_octave) + semitones
        self._step_shift = _STEPS_IN_SEMITONES[semitones]
        beats, beat = settings.meter
        self._full_bar = 4 * beats / beat if beat else 0.0

    def sound(self, notes: tuple[Note, ...], length: float) -> None:
        """Add a note, a chord or (with no notes) a rest that moves the clock on by `length` units."""
        settings, grace = self.settings, self.in_grace
        unit = 0.0 if grace else settings.unit * self._next_scale
        if self._tuplets and not grace:
            unit *= self._count_in_tuplets()
        tied = self._tied.pop(self._layer, None) if self._tied and not grace else None
        sounded = []
        for position, alter, units in notes:
            octave, step = divmod(position, 7)
            reach = step if settings.accidentals_reach == "pitch" else position
            if alter is not None:
                if settings.accidentals_reach != "not":
                    self._accidentals[reach] = alter
            elif tied and position in tied:
                alter = tied[position]
            else:
                alter = self._accidentals.get(reach, settings.signature[step])
            pitch = self._middle_c + 12 * octave + _NATURALS[step] + alter
            step = (step + self._step_shift) % 7
            duration = units * unit
            row = [self.bar, self.now, duration, pitch, step, self._layer, settings.unpitched, False]
            self.rows.append(row)
            sounded.append((row, position, alter))
        if len(self.rows) > MAX_NOTES:
            check_limit(len(self.rows), MAX_NOTES, "notes")
        if not grace:
            self._last, self._last_length, self._next_scale = sounded, length * unit, 1.0
            self.now += length * unit

    def tie(self, members: tuple[int, ...] | None = None) -> None:
        """Lead a tie on from the last note or chord, or from these members of it."""
        if self.in_grace:
            return
        tied = self._tied.setdefault(self._layer, {})
        for row, position, alter in self._last if members is None else map(self._last.__getitem__, members):
            row[TIED] = True
            tied[position] = alter

    def break_rhythm(self, before: float, after: float) -> None:
        if self.in_grace or self._last_length < ROUNDING:
            return
        for row, _, _ in self._last:
            row[DURATION] *= before
        moved = self.now + self._last_length * (before - 1)
        for row in reversed(self.rows):  # grace notes between the two go with the second
            if row[BAR] != self.bar or row[OFFSET] != self.now:
                break
            row[OFFSET] = moved
        self.now = moved
        self._last_length, self._next_scale = 0.0, after

    def start_tuplet(self, notes: int, in_time_of: int, count: int) -> None:
        if not notes or self.in_grace:
            return
        count = count or notes
        # One with too few notes left to hold this one was cut short, as in (3A2B (3cde.
        self._tuplets = [tuplet for tuplet in self._tuplets if tuplet[1] >= count]
        if len(self._tuplets) >= _MAX_NESTING:
            raise ReadError(f"tuplets are nested more than {_MAX_NESTING} deep")
        beats = self.settings.meter[0]
        compound = beats > 3 and beats % 3 == 0
        usual = 3 if notes in (2, 4, 8) or (compound and notes not in (3, 6)) else 2
        self._tuplets.append(((in_time_of or usual) / notes, count))

    def _count_in_tuplets(self) -> float:
        total = 1.0
        for scale, _ in self._tuplets:
            total *= scale
        self._tuplets = [(scale, left - 1) for scale, left in self._tuplets if left > 1]
        return total

    def rest_bars(self, count: int) -> None:
        """Rest for whole bars. With no meter, a bar lasts as long as the one before it."""
        self.end_bar()
        for _ in range(count):
            self.end_bar()
            self.now = self._full_bar or (self.bar_lengths[-1] if self.bar_lengths else 4.0)
        self._last = []

    def start_overlay(self) -> None:
        self._overlay_start = (self.bar, self.now)

    def overlay(self) -> None:
        """Go back to the start of the bar, or to the `(&`, for another layer of notes."""
        if self._layer_at_line_end is not None and not self.now:
            self.bar, self._layer = self.bar - 1, self._layer_at_line_end
        self._record_bar()
        self.bar, self.now = self._overlay_start or (self.bar, 0.0)
        self._layer += 1
        check_limit(self._layer, _MAX_NESTING, "overlays in one bar")
        self.layers = max(self.layers, self._layer + 1)

    def end_overlay(self) -> None:
        self._overlay_start, self._layer = None, 0

    def end_line(self, meter_may_vary: bool) -> None:
        """Many collections leave out the bar line after a line's last full bar.

        Essen always does, and gives only the first of several meters: there the bar before is a guide too.
        """
        if not self._full_bar or self._next_scale != 1:
            return
        before = self.bar_lengths[-1] if meter_may_vary and len(self.bar_lengths) > 1 else self._full_bar
        shorter, longer = sorted((before, self._full_bar))
        if abs(self.now - shorter) < ROUNDING or self.now > longer - ROUNDING:
            layer = self._layer
            self.end_bar()
            self._layer_at_line_end = layer

    def catch_up(self, lead: "Voice", bars: int) -> None:
        """Rest through the bars that another voice has had alone."""
        self.end_bar()
        self.bar_meters += lead.bar_meters[len(self.bar_lengths) : bars]
        self.bar_lengths += lead.bar_lengths[len(self.bar_lengths) : bars]
        self.bar = len(self.bar_lengths)

    def end_bar(self) -> None:
        self._record_bar()
        if self.now or (self.bar < len(self.bar_lengths) and not self._overlay_start):
            self.bar += 1
        self.now, self.in_grace, self._meter = 0.0, False, self.settings.meter
        if not self._overlay_start:
            self._layer = 0

    def _record_bar(self) -> None:
        self._accidentals.clear()
        self._last_length, self._layer_at_line_end = 0.0, None
        if self.bar < len(self.bar_lengths):
            self.bar_lengths[self.bar] = max(self.bar_lengths[self.bar], self.now)
        elif self.now:
            self.bar_lengths.append(self.now)
            self.bar_meters.append(self._meter)
            check_limit(len(self.bar_lengths), MAX_BARS, "bars")
