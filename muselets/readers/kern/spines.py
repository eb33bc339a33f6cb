"""The columns of a Humdrum file as they split, join, swap, start and end, and the parts that they make."""

import heapq
import re
from dataclasses import dataclass, field, replace
from itertools import groupby

from muselets.errors import ReadError
from muselets.readers.kern import tokens
from muselets.readers.numbering import NO_METER
from muselets.score.limits import MAX_PARTS, check_limit

_PATHS = frozenset(("*^", "*v", "*x", "*+", "*-"))
_NUMBERED = re.compile(r"\*(staff|part)(\d{1,4})(/\d{1,4})?")


@dataclass(eq=False, slots=True)
class Track:
    """A spine as it was opened, with all the sub-spines that it later splits into."""

    place: tuple[int, int]  # sorts from left to right
    is_kern: bool = False
    part: int = 0  # 0 where the file gives no number, as for `staff`
    staff: int = 0
    instrument: str = ""  # a code such as "violn"
    name: str = ""
    voices: int = 1
    free_voices: list[int] = field(default_factory=list)  # a heap


@dataclass(eq=False, slots=True)
class Spine:
    track: Track
    voice: int = 0
    staff: int = 0
    meter: tuple[int, int] = NO_METER
    percussion: bool = False
    alternative: bool = False  # an ossia, or another reading of the same passage
    lane: int = 0
    end: float = 0  # when its last note or rest ends, in ticks


# What all the notes of a stretch of one spine share: track, voice, staff, and whether they are unpitched.
Lane = tuple[Track, int, int, bool]


class Spines:
    def __init__(self, count: int) -> None:
        check_limit(count, MAX_PARTS, "spines")
        self.tracks = [Track((column, 0)) for column in range(count)]
        self.all = [Spine(track) for track in self.tracks]
        self.kern: list[tuple[int, Spine]] = []  # with their columns
        self.meter = NO_METER  # that of the rightmost spine that has one
        self.lanes: dict[Lane, int] = {}
        self.braced: set[int] = set()  # staves that share a spine, such as dynamics, with the next staff

    def interpret(self, fields: list[str]) -> None:
        left = None
        for spine, text in zip(self.all, fields, strict=True):
            if text.startswith("*S/"):  # one of several readings: the first that is no ossia counts
                spine.alternative = text == "*S/ossia" or (text != "*S/fin" and left is spine.track)
                left = left if spine.alternative else spine.track
            elif len(text) > 2:
                self._describe(spine, text)
        if not _PATHS.isdisjoint(fields):
            self._follow_paths(fields)
        self.kern, self.meter = [], NO_METER
        for column, spine in enumerate(self.all):
            if spine.track.is_kern:
                self.kern.append((column, spine))
                lane = (spine.track, spine.voice, spine.staff, spine.percussion)
                spine.lane = self.lanes.setdefault(lane, len(self.lanes))
                self.meter = spine.meter if spine.meter[0] else self.meter

    def _describe(self, spine: Spine, text: str) -> None:
        track = spine.track
        if text.startswith("**"):
            track.is_kern = track.is_kern or text == "**kern"
        elif text.startswith("*M") and (text[2] in "?X(" or text[2].isdigit()):
            spine.meter = tokens.meter(text)
        elif text.startswith("*clef"):
            spine.percussion = text.startswith("*clefX")
        elif text.startswith(('*I"', "*I:")):
            track.name = track.name or text[3:].strip()
        elif text.startswith("*I") and text[2].islower():
            track.instrument = track.instrument or text[2:]
        elif match := _NUMBERED.match(text):
            if match[1] == "part":
                track.part = track.part or int(match[2])
                return
            spine.staff = int(match[2])
            track.staff = track.staff or spine.staff
            if match[3]:
                self.braced.add(min(spine.staff, int(match[3][1:])))

    def _follow_paths(self, fields: list[str]) -> None:
        following: list[Spine] = []
        swapped = []
        for path, group in groupby(zip(fields, self.all, strict=True), key=lambda pair: pair[0]):
            spines = [spine for _, spine in group]
            if path == "*v":
                following.append(_join(spines))
                continue
            for spine in spines:
                if path == "*-":
                    heapq.heappush(spine.track.free_voices, spine.voice)
                    continue
                following.append(spine)
                if path == "*^":
                    following.append(_split(spine))
                elif path == "*+":
                    self.tracks.append(Track((spine.track.place[0], len(self.tracks))))
                    following.append(Spine(self.tracks[-1], meter=spine.meter))
                elif path == "*x":
                    swapped.append(len(following) - 1)
        if len(swapped) % 2:
            raise ReadError("*x has no second *x to change places with")
        for left, right in zip(swapped[::2], swapped[1::2], strict=True):
            following[left], following[right] = following[right], following[left]
        check_limit(max(len(following), len(self.tracks)), MAX_PARTS, "spines")
        self.all = following


def _split(spine: Spine) -> Spine:
    track = spine.track
    if track.free_voices:
        return replace(spine, voice=heapq.heappop(track.free_voices))
    track.voices += 1
    return replace(spine, voice=track.voices - 1)


def _join(spines: list[Spine]) -> Spine:
    kept = min((spine for spine in spines if spine.track is spines[0].track), key=lambda spine: spine.voice)
    for spine in spines:
        if spine is not kept:
            heapq.heappush(spine.track.free_voices, spine.voice)
    kept.end = max(spine.end for spine in spines)
    kept.alternative = all(spine.alternative for spine in spines)
    return kept
