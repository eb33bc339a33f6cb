import unicodedata

import openpyxl
import pytest

from muselets import MuseletsError

LABELS = {"Fauré/Après un rêve.abc": "Fauré", "b/1.abc": "2024", "b/2.abc": "NA", "b/3.abc": "007"}
TABLE = "path,label\n" + "".join(f"{path},{label}\n" for path, label in LABELS.items())
SAVED_AS = {
    "plain": TABLE.encode(),
    "semicolons": TABLE.replace(",", ";").encode(),
    "tabs in UTF-16": TABLE.replace(",", "\t").encode("utf-16"),
    "BOM and CRLF": TABLE.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": TABLE.replace("\n", "\r").encode(),
    "Windows": TABLE.encode("cp1252"),
    "header case": TABLE.replace("path,label", " Path , LABEL").encode(),
    "title and empty rows": ("My songs; a list, 2024\n\n" + TABLE.replace("\n", "\n,\n\n")).encode(),
    "backslashes": TABLE.replace("/", "\\").encode(),
    "dot slash": TABLE.replace("\nb/", "\n./b/").encode(),
    "decomposed": unicodedata.normalize("NFD", TABLE).encode(),
    "path case": TABLE.replace(".abc", ".ABC").encode(),
    "quoted": "".join('"{}";"{}"\n'.format(*line.split(",")) for line in TABLE.splitlines()).encode(),
    "other columns": "".join("n,{1},{0}\n".format(*line.split(",")) for line in TABLE.splitlines()).encode(),
}


def kinds(corpus):
    return [(notice.kind, notice.path) for notice in corpus.notices]


@pytest.mark.parametrize("form", SAVED_AS)
def test_tables_as_people_save_them(form, write, load):
    for name in LABELS:
        write(name)
    write("Labels.CSV", SAVED_AS[form])
    corpus = load()
    assert dict(zip(corpus.paths, corpus.labels, strict=True)) == LABELS
    assert kinds(corpus) == [("guessed code page", "Labels.CSV")] * (form == "Windows")


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1252", ["Saint-Saëns"]),
        ("cp1252", ["Fauré", "Händel", "Albéniz"]),
        ("cp1250", ["Dvořák", "Janáček"]),
        ("cp1251", ["Глинка", "Чайковский"]),
        ("cp932", ["さくら", "日本民謡"]),
        ("gbk", ["中国民歌", "茉莉花"]),
    ],
)
def test_windows_code_pages(encoding, labels, write, load):
    rows = [f"{write(f'{number}.abc').name};{label}" for number, label in enumerate(labels)]
    write("labels.csv", "\r\n".join(["path;label", *rows]).encode(encoding))
    assert load().labels == load().labels == labels  # the second time from the cache


def test_workbook_cells_stay_as_shown(folder, write, load):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the corpus"])
    sheet = book.create_sheet()
    for row in [["My songs"], [], ["Path", "Label"]]:
        sheet.append(row)
    for name, label in zip("abcde", [2024, 1.5, 7, "NA", True], strict=True):
        sheet.append([write(f"{name}.abc").name, label, "a remark"])
    sheet["B6"].number_format = "000"
    book.save(folder / "labels.xlsx")
    assert load().labels == ["2024", "1.5", "007", "NA", "TRUE"]
    assert load(classes=[2024]).paths == ["a.abc"]


def test_decomposed_file_names_and_absolute_paths(folder, write, load):
    write(unicodedata.normalize("NFD", "Fauré/é.abc"))
    assert load(classes=["Fauré"]).labels == ["Fauré"]
    assert load(labels=write("t.csv", f"path,label\n{folder}/Fauré/é.abc,x")).labels == ["x"]


def test_case_tells_files_apart_where_it_must(write, load):
    for name in ("d/a.abc", "d/A.abc"):
        write(name)
    write("labels.csv", "path,label\nd\\a.abc,small\nd\\A.abc,capital")
    assert load().labels == ["capital", "small"]


def test_mismatches_are_named(write, load):
    for name in "abcde":
        write(f"{name}.abc")
    write("labels.csv", "path,label\na.abc,x\na.abc,x\nb.abc,x\nb.abc,y\nc.abc,\ne.abc,X\ngone.abc,x\n")
    corpus = load()
    assert corpus.paths == ["a.abc", "b.abc", "c.abc", "e.abc"]
    assert corpus.labels == ["x", "", "", "X"]
    assert kinds(corpus) == [
        ("conflicting labels", "b.abc"),
        ("file with no row", "d.abc"),
        ("row with no file", "gone.abc"),
        ("row with no label", "c.abc"),
        ("similar labels", ""),
    ]
    assert "'x' in row 4, 'y' in row 5" in corpus.notices[0].detail
    assert load(listed_only=False).labels == ["x", "", "", "", "X"]
    assert load(classes=["x"]).paths == ["a.abc"]


def test_rows_for_single_tunes(write, load):
    write("book.abc", tunes=4)
    write("whole.abc", tunes=2)
    write(
        "labels.csv",
        "path,tune,label,group\nbook.abc,1,x,g\nbook.abc,2.0,y,\nbook.abc,04,y,g\nbook.abc,9,y,\nwhole.abc,,z,\n",
    )
    corpus = load()
    assert corpus.tunes == ["1", "2", "4", "1", "2"]
    assert corpus.labels == ["x", "y", "y", "z", "z"]
    assert corpus.groups.tolist() == [0, 1, 0, 2, 3]
    assert kinds(corpus) == [("row with no tune", "book.abc"), ("tune with no row", "book.abc")]
    assert load(classes=["y"]).tunes == ["2", "4"]


def test_labels_from_first_level_folders(write, load):
    write("loose.abc")
    assert (load().labels, load().notices) == ([""], [])
    write("jig/deep/a.abc")
    write("reel/b.abc")
    assert load().labels == ["jig", "", "reel"]
    assert kinds(load()) == [("file with no label", "loose.abc")]
    with pytest.raises(MuseletsError, match="'Jig': the labels are jig, reel"):
        load(classes=["reel", "Jig"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("file,composer\na.abc,x", "columns 'path' and 'label'"),
        ("", "columns 'path' and 'label'"),
        (bytes(range(256)), "columns 'path' and 'label'"),
        ("path,label,label\na.abc,x,y", "more than one column 'label'"),
        ("path,label\na.abc,Bach, J.S.", "row 2 has more cells"),
        ('path,label\na.abc,"x\nb.abc,y', "row 2 .* quotation mark"),
        ("path,label\nscores/a.abc,x", "no row matches .* 'scores/a.abc'.* 'a.abc'"),
        (b"PK\3\4 cut short", "not a readable xlsx"),
    ],
)
def test_bad_tables_name_the_cause(table, message, write, load):
    write("a.abc")
    write("labels.csv", table)
    with pytest.raises(MuseletsError, match=f"labels.csv: .*{message}"):
        load()


def test_missing_table(folder, write, load):
    write("a.abc")
    with pytest.raises(MuseletsError, match=r"typo\.csv: No such file"):
        load(labels=folder / "typo.csv")
