"""Group spines into parts, and number their staves and voices from the top of the score."""

from muselets.readers.kern.spines import Spines, Track

_TWO_STAFF_INSTRUMENTS = frozenset(
    (
        "piano",
        "forte",
        "cemba",
        "clavi",
        "organ",
        "porta",
        "reedo",
        "hammd",
        "celes",
        "arpa",
        "accor",
        "synth",
    )
)


def parts_of(spines: Spines) -> list[list[Track]]:
    """Each part's tracks, top first. The rightmost spine is the top unless *part or *staff says otherwise."""
    tracks = sorted((track for track in spines.tracks if track.is_kern), key=lambda t: t.place, reverse=True)
    if all(track.staff for track in tracks):
        tracks.sort(key=lambda track: track.staff)
    if all(track.part for track in tracks):
        tracks.sort(key=lambda track: track.part)
    parts: list[list[Track]] = []
    for track in tracks:
        if parts and _same_part(parts[-1][-1], track, spines.braced):
            parts[-1].append(track)
        else:
            parts.append([track])
    return parts


def _same_part(upper: Track, lower: Track, braced: set[int]) -> bool:
    if upper.part and lower.part:
        return upper.part == lower.part
    if upper.instrument != lower.instrument or len({upper.name, lower.name} - {""}) > 1:
        return False
    if upper.instrument in _TWO_STAFF_INSTRUMENTS:
        return True
    return bool(upper.staff) and (
        upper.staff == lower.staff or (upper.staff in braced and not upper.instrument)
    )


def places(spines: Spines, parts: list[list[Track]]) -> list[tuple[int, int, int, bool]]:
    """Part, staff, voice and whether it is unpitched, for each of `spines.lanes`."""
    homes: dict[Track, tuple[int, int, int, dict[int, int]]] = {}
    for part, tracks in enumerate(parts):
        staves: dict[int, int] = {}
        first_voice = 0
        for index, track in enumerate(tracks):
            staff = staves.setdefault(track.staff or -1 - index, len(staves))
            homes[track] = (part, staff, first_voice, staves)
            first_voice += track.voices
    rows = []
    for track, voice, written_staff, percussion in spines.lanes:
        part, staff, first_voice, staves = homes[track]
        rows.append((part, staves.get(written_staff, staff), first_voice + voice, percussion))
    return rows
