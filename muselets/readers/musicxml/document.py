"""From the bytes of a MusicXML file, zipped or not, to a partwise element tree."""

import io
import lzma
import zipfile
import zlib

from lxml import etree

from muselets.errors import ReadError
from muselets.score.limits import MAX_UNPACKED_BYTES, check_limit

Element = etree._Element

_CONTAINER = "META-INF/container.xml"
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, OSError, EOFError, RuntimeError, ValueError)


def load_score(data: bytes) -> Element:
    root = _parse_xml(_unzip(data) if data.startswith(b"PK") else data)
    if root.tag == "score-timewise":
        _make_partwise(root)
    elif root.tag != "score-partwise":
        raise ReadError(f"it is XML but not a MusicXML score: its root is <{root.tag[:60]}>")
    return root


def _parse_xml(data: bytes) -> Element:
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, remove_blank_text=True, remove_comments=True, remove_pis=True
    )
    try:
        return etree.fromstring(data, parser)
    except etree.XMLSyntaxError as error:
        raise ReadError(f"its XML is damaged or cut short: {error.msg}") from None


def _unzip(data: bytes) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            names = [
                n for n in archive.namelist() if n.endswith("xml") and not n.startswith(("META-INF", "__"))
            ]
            if not names:
                raise ReadError("the archive holds no MusicXML score")
            check_limit(archive.getinfo(names[0]).file_size, MAX_UNPACKED_BYTES, "bytes when unpacked")
            return archive.read(names[0])
    except ReadError:
        raise
    except _ZIP_FAULTS as error:
        raise ReadError(f"the zip archive is damaged: {error}") from None


def _make_partwise(root: Element) -> None:
    parts: dict[str | None, Element] = {}
    for measure in root.findall("measure"):
        for part in measure.findall("part"):
            name = part.get("id")
            if name not in parts:
                parts[name] = etree.SubElement(root, "part", id=name or "")
            part.tag = "measure"
            part.attrib.update(measure.attrib)
            parts[name].append(part)
        root.remove(measure)
