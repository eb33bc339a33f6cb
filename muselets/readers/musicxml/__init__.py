"""MusicXML, partwise or timewise, plain or zipped."""

import numpy as np

from muselets.errors import ReadError
from muselets.readers.musicxml.document import load_score
from muselets.score import Notes, Piece
from muselets.score.assemble import assemble, consecutive_bars

STEPS = {"C": (0, 0), "D": (1, 2), "E": (2, 4), "F": (3, 5), "G": (4, 7), "A": (5, 9), "B": (6, 11)}


def parse(data: bytes) -> list[Piece]:
    root = load_score(data)
    rows, bars, names = [], [], []
    try:
        for index, part in enumerate(root.iterfind("part")):
            names.append("")
            divisions, shift, meter, voices = 1.0, 0.0, (0, 0), {}
            for bar, measure in enumerate(part.iterfind("measure")):
                now = start = end = 0.0
                for e in measure.iterchildren("note", "backup", "forward", "attributes"):
                    f = {c.tag: c for c in e}
                    length = float(f["duration"].text) / divisions if "duration" in f else 0.0
                    if e.tag == "attributes":
                        divisions = float(e.findtext("divisions") or divisions)
                        if "transpose" in f:
                            t = f["transpose"]
                            shift = float(t.findtext("chromatic") or 0) + 12 * float(
                                t.findtext("octave-change") or 0
                            )
                        if (e.findtext("time/beats") or "").isdigit():
                            meter = (int(e.findtext("time/beats")), int(e.findtext("time/beat-type")))
                    elif e.tag != "note":
                        now = max(0.0, now + (length if e.tag == "forward" else -length))
                    else:
                        if "chord" not in f:
                            start, now = now, now + length
                            end = max(end, now)
                        if "pitch" in f:
                            p = {c.tag: c.text for c in f["pitch"]}
                            step, semitone = STEPS[p["step"]]
                            pitch = semitone + 12 * int(p["octave"]) + 12 + float(p.get("alter") or 0) + shift
                            voice = voices.setdefault(f["voice"].text if "voice" in f else "1", len(voices))
                            tied = any(t.get("type") == "start" for t in e.iter("tie", "tied"))
                            rows.append((start, length, pitch, bar, index, voice, step, "grace" in f, tied))
                if bar == len(bars):
                    bars.append([end, *meter, measure.get("number", "")])
                bars[bar][0] = max(bars[bar][0], end)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise ReadError(f"a value is not valid: {error}") from None
    if not bars:
        raise ReadError("it has no bars")
    table = consecutive_bars(*zip(*bars, strict=True))
    start, length, pitch, bar, part, voice, step, grace, tied = np.array(rows, float).reshape(-1, 9).T
    notes = Notes.from_columns(
        onset=table.onset[bar.astype(int)] + start,
        duration=length,
        pitch=pitch,
        bar=bar,
        part=part,
        voice=voice,
        step=step,
        grace=grace,
    )
    return [assemble(notes, table, names, tied_on=tied)]
