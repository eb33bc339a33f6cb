"""Read one tune's fields and music into voices."""

import re
from dataclasses import replace

from muselets.errors import ReadError
from muselets.readers.abc import fields, symbols
from muselets.readers.abc.allowance import Allowance
from muselets.readers.abc.fields import Settings
from muselets.readers.abc.voice import Voice
from muselets.score.limits import MAX_PARTS, check_limit

Line = tuple[int, str]

# A line such as "A:|" is music.
FIELD = re.compile(r"[H-Zh-w+]:|[A-Ga-g]:(?![|:])")


class Tune:
    def __init__(self, allowance: Allowance) -> None:
        self.title = ""
        self.voices: dict[str, Voice] = {}
        self.score = ""  # the %%score directive
        self.warnings: list[str] = []
        self._allowance = allowance
        self._settings = Settings()  # those of every new voice
        self._declared: dict[str, str] = {}  # the header's voices and their properties
        self._voice: Voice | None = None
        self._in_header = True

    def inherit(self) -> "Tune":
        """A new tune that starts from what this one, the file's header, has set."""
        tune = Tune(self._allowance)
        tune._settings, tune.score = self._settings, self.score
        return tune

    def read(self, lines: list[Line]) -> None:
        has_key = any(line.startswith("K:") for _, line in lines)
        for number, line in lines:
            try:
                if FIELD.match(line):
                    self._field(line[0], line[2:].strip())
                elif not (self._in_header and has_key):
                    self._music(line)
            except ReadError as error:
                raise ReadError(f"line {number}: {error.reason}") from None
        for voice in self.voices.values():
            voice.end_bar()

    def _field(self, letter: str, value: str) -> None:
        settings = self._voice.settings if self._voice else self._settings
        match letter:
            case "T":
                self.title = self.title or value
            case "M":
                self._change(replace(settings, meter=fields.meter(value)))
            case "L":
                self._change(replace(settings, unit=fields.unit_length(value)))
            case "K":
                self._change(fields.with_key(settings, value))
                self._end_header()
            case "V" if value:
                name, properties = [*value.split(maxsplit=1), ""][:2]
                if self._in_header:
                    self._declared[name] = properties
                else:
                    voice = self._enter(name)
                    voice.change(fields.with_properties(voice.settings, properties))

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
            self.voices[name] = Voice(fields.with_properties(self._settings, self._declared.get(name, "")))
        self._voice = self.voices[name]
        return self._voice

    def _music(self, line: str) -> None:
        self._end_header()
        voice = self._voice
        for symbol in symbols.SYMBOL.finditer(line):
            kind = symbol.lastgroup or ""
            text = symbol[kind]
            if kind == "ignored":
                continue
            if kind == "field":
                self._field(text[1], text[3:].removesuffix("]").strip())
                voice = self._voice
                continue
            voice = voice or self._enter(next(iter(self._declared), "1"))
            if kind == "note":
                note = symbols.note(text)
                voice.sound((note,), note[2])
            elif kind == "bar":
                voice.end_bar()
            else:
                self._rarer_symbol(voice, kind, text)
        if voice and not line.endswith("\\"):
            voice.end_line()

    def _rarer_symbol(self, voice: Voice, kind: str, text: str) -> None:
        match kind:
            case "rest":
                voice.sound((), fields.length(text[1:]))
            case "tie":
                voice.tie()
            case "broken":
                short = 0.5 ** min(len(text), 8)
                voice.break_rhythm(*((2 - short, short) if text[0] == ">" else (short, 2 - short)))
            case "tuplet":
                voice.start_tuplet(*[int(n[:9] or 0) for n in f"{text[1:]}::".split(":")[:3]])
            case "grace":
                voice.in_grace = text == "{"
            case "chord":
                notes, tied = symbols.chord(text)
                if notes:
                    voice.sound(notes, notes[0][2])
                    voice.tie(tied)
            case "overlay":
                {"(&": voice.start_overlay, "&": voice.overlay, "&)": voice.end_overlay}[text]()
            case "bar_rest":
                count = int(text[1:13] or 1)
                self._allowance.spend_bars(count)
                voice.rest_bars(count)
            case "stray":
                self.warnings.append(f"ignored {text!r} in the music")
