"""Read one tune's fields and music into voices, each with its own clock, bars, accidentals and ties."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from muselets.errors import ReadError
from muselets.readers.abc import syntax
from muselets.readers.abc.syntax import Note, Place, Settings, places
from muselets.score.assemble import MOST_WARNINGS, ROUNDING, full_length, steps_in
from muselets.score.limits import MAX_BARS, MAX_NOTES, MAX_PARTS, check_limit
from muselets.score.piece import NATURALS

_MAX_NESTING = 16

# A row of `Voice.rows`. The offset counts from the start of the bar; a layer is one of the `&` overlays.
BAR, OFFSET, DURATION, PITCH, STEP, LAYER, UNPITCHED, TIED = COLUMNS = range(8)

Line = tuple[int, str]  # number and text

# A line such as "A:|" or "z::" is music.
FIELD = re.compile(r"(?![A-Ga-gxyzZ]:[|:])[A-Za-z+]:")

_MAX_KEY_FIELD = 1000  # characters
_MAX_MACROS = 64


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
        self._step_shift = steps_in(semitones)
        self._full_bar = full_length(settings.meter)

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
            pitch = self._middle_c + 12 * octave + NATURALS[step] + alter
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
        total = math.prod([scale for scale, _ in self._tuplets])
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


@dataclass
class Allowance:
    """What a whole file has got from shorthands, as a few characters in each tune can stand for a lot."""

    bars: int = 0
    characters: int = 0

    def spend(self, bars: int = 0, characters: int = 0) -> None:
        check_limit(self.bars + bars, MAX_BARS, "bars of multi-bar rest")
        check_limit(self.characters + characters, MAX_NOTES, "characters from macros")
        self.bars += bars
        self.characters += characters


class Tune:
    def __init__(self, allowance: Allowance) -> None:
        self.title = ""
        self.declared: dict[str, list[str]] = {}  # the header's voices and their properties
        self.voices: dict[str, Voice] = {}
        self.places: dict[str, Place] = {}
        self.bar_numbers: dict[int, str] = {}
        self.warnings: dict[str, int] = {}  # with the line where each first applies
        self.fault = ""  # the first that cost a note
        self._allowance = allowance
        self._settings = Settings()  # those of every new voice
        self._macros: dict[str, str] = {}
        self._user_symbols: set[str] = set()
        self._voice: Voice | None = None
        self._system: tuple[Voice, int] | None = None  # the voice, and its bar, at the last %%score
        self._in_header = True
        self._lines_end_open = False  # no line ends with a bar line
        self._line = 0

    def inherit(self) -> "Tune":
        """A new tune that starts from what this one, the file's header, has set."""
        tune = Tune(self._allowance)
        tune._settings, tune._macros, tune.places = self._settings, dict(self._macros), self.places
        return tune

    def warn(self, warning: str, line: int = 0) -> None:
        if len(self.warnings) < MOST_WARNINGS:
            self.warnings.setdefault(warning, line or self._line)

    def read(self, lines: list[Line]) -> None:
        has_key = any(line.startswith("K:") for _, line in lines)
        self._lines_end_open = not any(line.endswith(("|", "|]")) for _, line in lines)
        for self._line, letter, text in _whole_fields(lines):
            try:
                if letter:
                    self._field(letter, text)
                # Text in the header often runs on over several lines.
                elif not (self._in_header and has_key) or syntax.is_barred_music(text):
                    self._music(self._without_words(text))
            except ReadError as error:
                raise ReadError(f"line {self._line}: {error.reason}") from None
        for voice in self.voices.values():
            voice.end_bar()

    @property
    def _current(self) -> Settings:
        return self._voice.settings if self._voice else self._settings

    def _field(self, letter: str, value: str) -> None:
        match letter:
            case "T":
                self.title = self.title or value
            case "M":
                self._change(replace(self._current, meter=syntax.meter(value)))
            case "L":
                self._change(replace(self._current, unit=syntax.unit_length(value)))
            case "K":
                settings, unknown = syntax.with_key(self._current, value[:_MAX_KEY_FIELD])
                if unknown:
                    self.warn(f"{unknown[:20]!r} in the K: field is ignored")
                self._change(settings)
                self._end_header()
            case "V" if value:
                name, *properties = value.split(maxsplit=1)
                if self._in_header:
                    self.declared.setdefault(name, [])
                else:
                    self._enter(name)
                self._describe_voice(name, "".join(properties))
            case "I":
                self._directive(value)
            case "U":
                self._user_symbols.add(value[:1])
            case "m":
                self._define_macro(*(side.strip() for side in value.partition("=")[::2]))

    def _directive(self, text: str) -> None:
        match text.replace("=", " ").split(maxsplit=3):
            case ["score" | "staves" as name, *_]:
                self._start_system(text.removeprefix(name))
            case ["propagate-accidentals", "not" | "octave" | "pitch" as reach]:
                self._change(replace(self._current, accidentals_reach=reach))
            case ["MIDI", "nobarlines"]:
                self._change(replace(self._current, accidentals_reach="not"))
            case ["MIDI", "transpose", semitones]:
                self._describe_voice(next(reversed(self.declared), ""), f"transpose={semitones}")
            case ["MIDI", "channel", "10"]:
                self._describe_voice(next(reversed(self.declared), ""), "clef=perc")
            case ["setbarnb" | "measurefirst", number] if re.fullmatch(r"\d{1,9}", number):
                self.bar_numbers[self._voice.bar if self._voice else 0] = number

    def _describe_voice(self, name: str, properties: str) -> None:
        """In the header, properties wait for the voice of that name. In the body they apply at once."""
        if self._in_header and name:
            self.declared[name].append(properties)
        else:
            self._change(syntax.with_properties(self._current, properties))

    def _define_macro(self, target: str, replacement: str) -> None:
        """A macro on a note, such as ~G3 or ~n2, says how to play an ornament, so the written note stays."""
        if target and not re.search("[A-Gna-g]", target):
            self._macros[target] = replacement
            check_limit(len(self._macros), _MAX_MACROS, "macros")

    def _start_system(self, directive: str) -> None:
        """The opening %%score places the voices. At a later one, voices that were left out so far join in."""
        if not self._voice or not self._voice.bar:
            self.places = places(directive)
        elif not self._system or self._voice.bar > self._system[1]:
            self._system = (self._voice, self._voice.bar)

    def _change(self, settings: Settings) -> None:
        if self._voice:
            self._voice.change(settings)
        else:
            self._settings = settings

    def _end_header(self) -> None:
        self._in_header = False
        if not self._settings.unit:
            beats, beat = self._settings.meter
            self._settings = replace(self._settings, unit=0.25 if 4 * beats < 3 * beat else 0.5)

    def _enter(self, name: str) -> Voice:
        if name not in self.voices:
            check_limit(len(self.voices) + 1, MAX_PARTS, "voices")
            settings = syntax.with_properties(self._settings, " ".join(self.declared.get(name, ())))
            self.voices[name] = Voice(settings)
        voice = self._voice = self.voices[name]
        if self._system and voice.bar < self._system[1]:
            self._allowance.spend(bars=self._system[1] - voice.bar)
            voice.catch_up(*self._system)
        return voice

    def _without_words(self, line: str) -> str:
        """Cut off a remark after the last bar line, such as "Fine", whose letters would pass for notes."""
        music, bar, rest = line.rpartition("|")
        if rest.count('"') % 2 or not syntax.is_prose(rest, self._user_symbols):
            return line
        self.warn("words among the music are ignored")
        return music + bar

    def _music(self, line: str) -> None:
        self._end_header()
        for target, replacement in self._macros.items():
            self._allowance.spend(characters=line.count(target) * len(replacement))
            line = line.replace(target, replacement)
        voice = self._voice
        for symbol in syntax.SYMBOL.finditer(line):
            kind = symbol.lastgroup or ""
            text = symbol[kind]
            if kind == "ignored":
                continue
            if kind == "field":
                self._field(text[1], text[3:].removesuffix("]").strip())
                voice = self._voice
                continue
            voice = voice or self._enter(next(iter(self.declared), "1"))
            try:
                if kind == "note":
                    note = syntax.note(text)
                    voice.sound((note,), note[2])
                elif kind == "bar":
                    voice.end_bar()
                else:
                    self._rarer_symbol(voice, kind, text)
            except syntax.SymbolError as error:
                self.fault = self.fault or f"line {self._line}: {error.reason}"
                self.warn(f"{error.reason}, so its note is left out")
        if voice and not line.endswith("\\"):
            voice.end_line(meter_may_vary=self._lines_end_open)

    def _rarer_symbol(self, voice: Voice, kind: str, text: str) -> None:
        match kind:
            case "rest":
                voice.sound((), syntax.note_length(text[1:]))
            case "tie":
                voice.tie()
            case "broken":
                short = 0.5 ** min(len(text), 8)
                voice.break_rhythm(*((2 - short, short) if text[0] == ">" else (short, 2 - short)))
            case "tuplet":
                voice.start_tuplet(*[int(n[:9] or 0) for n in f"{text[1:]}::".split(":")[:3]])
            case "grace":
                voice.in_grace = text != "}"
            case "chord":
                notes, tied = syntax.chord(text)
                if notes:
                    voice.sound(notes, notes[0][2])
                    voice.tie(tied)
            case "overlay":
                {"(&": voice.start_overlay, "&": voice.overlay, "&)": voice.end_overlay}[text]()
            case "bar_rest":
                count = int(text[1:13] or 1)
                self._allowance.spend(bars=count)
                voice.rest_bars(count)
            case "stray":
                self.warn(f"{text[:20]!r} among the notes is ignored")


def _whole_fields(lines: list[Line]) -> Iterator[tuple[int, str, str]]:
    """Line number, field letter ("" for music) and text, with each continued field joined up."""
    start, letter, pieces = 0, "", [""]
    for number, line in lines:
        is_field = FIELD.match(line)
        if letter and line.startswith("+:"):
            pieces.append(line[2:].strip())
        elif letter and not is_field and pieces[-1].endswith("\\") and syntax.is_prose(line):
            pieces[-1:] = pieces[-1][:-1].rstrip(), line
        else:
            if letter:
                yield start, letter, " ".join(pieces).strip()
            start, letter, pieces = (number, line[0], [line[2:].strip()]) if is_field else (0, "", [""])
            if not is_field:
                yield number, "", line
    if letter:
        yield start, letter, " ".join(pieces).strip()
