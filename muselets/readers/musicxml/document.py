"""From the bytes of a MusicXML file, zipped or not, to a partwise element tree."""

import zipfile
from typing import Any

from lxml import etree

from muselets.errors import ReadError
from muselets.readers.archive import open_zip, unpack
from muselets.readers.names import one_line
from muselets.score.limits import MAX_XML_MARKUP, check_limit

Element = Any  # lxml's element, whose stubs are incomplete

LONGEST_LABEL = 32  # of a bar

_CONTAINER = "META-INF/container.xml"
# Exporters leave control characters, stray ampersands and mis-encoded letters in lyrics and titles.
_TEXT_FAULTS = frozenset(
    {
        "ERR_ENTITYREF_SEMICOL_MISSING",
        "ERR_INVALID_CHAR",
        "ERR_UNDECLARED_ENTITY",
        "NS_ERR_UNDEFINED_NAMESPACE",
        "WAR_UNDECLARED_ENTITY",
    }
)
_LONGEST_LOG = 100  # libxml2 reports no more errors than this


def load_score(data: bytes, warnings: list[str]) -> Element:
    root = _parse_xml(_unzip(data) if data.startswith(b"PK") else data, warnings)
    if root.tag.startswith("{") and root.tag.endswith(("}score-partwise", "}score-timewise")):
        for element in root.iter("{*}*"):
            element.tag = etree.QName(element).localname
    if root.tag == "score-timewise":
        _make_partwise(root)
    elif root.tag == "opus":
        raise ReadError("it is a MusicXML opus, a list of links to scores: read the scores themselves")
    elif root.tag == "museScore":
        raise ReadError("it is in MuseScore's own format: in MuseScore choose File > Export > MusicXML")
    elif root.tag != "score-partwise":
        raise ReadError(f"it is XML but not a MusicXML score: its root is <{root.tag[-60:]}>")
    return root


def text_of(element: Element | None) -> str:
    """An element's text on one line."""
    return "" if element is None else one_line(element.text or "")


def _parse_xml(data: bytes, warnings: list[str]) -> Element:
    if len(data) > 2 * MAX_XML_MARKUP:
        check_limit(sum(map(data.count, b"<=&")), MAX_XML_MARKUP, "XML tags and attributes")
    # Leave collect_ids alone: turning it off makes libxml2 load the DTD.
    parser = etree.XMLParser(
        load_dtd=False,
        no_network=True,
        resolve_entities=False,
        recover=True,
        remove_blank_text=True,
        remove_comments=True,
        remove_pis=True,
    )
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except etree.XMLSyntaxError:
        root = None
    if root is None:
        raise ReadError("it is not XML, or not in the encoding that it declares")
    faults = list(parser.error_log.filter_from_errors())
    for fault in faults:
        if len(faults) >= _LONGEST_LOG or not _spoils_only_text(fault, root, data):
            cause = one_line(fault.message)[:100]
            raise ReadError(f"its XML is damaged or cut short at line {fault.line}: {cause}")
    if faults:
        warnings.append(f"line {faults[0].line}: characters that XML does not allow were passed over")
    return root


def _spoils_only_text(fault: Any, root: Element, data: bytes) -> bool:
    if fault.type_name == "ERR_INVALID_ENCODING":  # in any other encoding, libxml2 stops at the bad byte
        return (root.getroottree().docinfo.encoding or "").upper() == "UTF-8" and b"\0" not in data[:4]
    return fault.type_name in _TEXT_FAULTS or "EntityRef: no name" in fault.message


def _unzip(data: bytes) -> bytes:
    with open_zip(data) as archive:
        return unpack(archive, _score_name(archive))


def _score_name(archive: zipfile.ZipFile) -> str:
    """The entry that the container names, else the first that looks like a score."""
    names = archive.namelist()
    if _CONTAINER in names:
        try:
            listed = _parse_xml(unpack(archive, _CONTAINER), []).find(".//{*}rootfile")
        except ReadError:
            listed = None
        if listed is not None and listed.get("full-path") in names:
            return listed.get("full-path")
    for name in names:
        *folders, file = name.lower().replace("\\", "/").split("/")
        is_extra = file.startswith(".") or "meta-inf" in folders or "__macosx" in folders
        if file.endswith((".xml", ".musicxml")) and not is_extra:
            return name
    raise ReadError("its zip archive holds no MusicXML score")


def _make_partwise(root: Element) -> None:
    parts: dict[str, Element] = {}
    for measure in root.findall("measure"):
        labels = {name: measure.get(name, "")[:LONGEST_LABEL] for name in ("number", "text", "implicit")}
        for content in measure.findall("part"):
            identifier = content.get("id", "")
            if identifier not in parts:
                parts[identifier] = etree.SubElement(root, "part", id=identifier)
            content.tag = "measure"
            content.attrib.update(labels)
            parts[identifier].append(content)
