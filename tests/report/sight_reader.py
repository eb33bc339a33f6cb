"""Reads MEI back as a player would, from the written values, accidentals and ties alone."""

from fractions import Fraction

from lxml import etree

MEI = "{http://www.music-encoding.org/ns/mei}"
NATURALS = dict(zip("cdefgab", (0, 2, 4, 5, 7, 9, 11), strict=True))
ALTERS = {"ff": -2, "3qf": -1.5, "f": -1, "1qf": -0.5, "n": 0, "1qs": 0.5, "s": 1, "3qs": 1.5, "x": 2}


def length_of(element):
    length = Fraction(8) if element.get("dur") == "breve" else Fraction(4, int(element.get("dur")))
    for tuplet in element.iterancestors(MEI + "tuplet"):
        length *= Fraction(int(tuplet.get("numbase")), int(tuplet.get("num")))
    return length * (Fraction(3, 2) if element.get("dots") else 1)


def read_mei(text, bar_lengths):
    """Sorted (onset, duration, pitch, is telling) with ties merged. Every layer must fill its bar."""
    root = etree.fromstring(text)
    key = root.find(f".//{MEI}scoreDef").get("keysig")
    order, sign = ("fcgdaeb", 1) if key.endswith("s") else ("beadgcf", -1)
    signature = dict.fromkeys(order[: int(key[0])], sign)
    found, open_ties, start = [], {}, Fraction(0)
    for measure, bar_length in zip(root.iter(MEI + "measure"), bar_lengths, strict=True):
        for staff in measure:
            in_force = {}
            for onset, length, note in sorted(_notes(staff, start, bar_length), key=lambda each: each[0]):
                letter, place = note.get("pname"), (note.get("pname"), int(note.get("oct")))
                if note.get("accid"):
                    in_force[place] = ALTERS[note.get("accid")]
                if note.get("grace"):
                    continue
                if note.get("tie") in ("m", "t"):
                    entry = open_ties[staff.get("n"), place, onset].pop(0)
                    entry[1] += length
                else:
                    pitch = (
                        12 * place[1] + 12 + NATURALS[letter] + in_force.get(place, signature.get(letter, 0))
                    )
                    found.append(entry := [onset, length, pitch, note.get("type") == "telling"])
                if note.get("tie") in ("i", "m"):
                    open_ties.setdefault((staff.get("n"), place, onset + length), []).append(entry)
        start += bar_length
    assert not any(open_ties.values())
    return sorted((float(onset), float(length), pitch, telling) for onset, length, pitch, telling in found)


def _notes(staff, start, bar_length):
    for layer in staff:
        now = start
        for element in layer.iter(MEI + "note", MEI + "chord", MEI + "rest", MEI + "space"):
            if element.get("dur"):
                length = 0 if element.get("grace") else length_of(element)
                yield from ((now, length, note) for note in element.iter(MEI + "note"))
                now += length
        assert layer.find(MEI + "mRest") is not None or now - start == bar_length
