import io
import math

import numpy as np
import pytest
from lxml import etree
from PIL import Image
from scipy import sparse
from scipy.spatial.distance import pdist

from muselets.evaluation.likeness import branches, label_tree
from muselets.report.figures.axes import Scale
from muselets.report.figures.bars import error_boxes, evidence_bars, pitch_class_bars, top_words
from muselets.report.figures.curves import Panel, entropy_classes, k_curves, zipf_plot
from muselets.report.figures.diagrams import chord_diagram, confusion_matrix, dendrogram, piece_map, project
from muselets.report.figures.drawing import shortened, text_width

NAMES = ['<b>$x$ & "y"</b>', "茉莉花", "نوبة الأصبهان", "bell\x07 \udce9"]


def parsed(drawing):
    return etree.fromstring(drawing.svg().replace(' xmlns="http://www.w3.org/2000/svg"', ""))


def numbers(svg, path):
    return np.array(svg.xpath(path), float)


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [
        (0, 0.77, [0, 0.2, 0.4, 0.6, 0.8]),
        (-6516, -6101, [-6600, -6500, -6400, -6300, -6200, -6100]),
        (0, 0, [0, 0.2]),
    ],
)
def test_scales_end_on_round_numbers(low, high, ticks):
    scale = Scale.linear(low, high, 10, 110)
    assert scale.ticks == pytest.approx(ticks)
    assert (scale(ticks[0]), scale(ticks[-1])) == pytest.approx((10, 110))


def test_a_box_spans_the_quartiles_and_leaves_out_the_outlier():
    svg = parsed(error_boxes({"svm": np.array([0.1, 0.2, 0.25, 0.3, 0.9])}, {}))
    at = {text.text: float(text.get("x")) for text in svg.iter("text")}
    [left], [width], [outlier] = (numbers(svg, path) for path in ("rect/@x", "rect/@width", "circle/@cx"))
    step = (at["40%"] - at["20%"]) / 2
    assert (left, width, outlier) == pytest.approx((at["20%"], step, at["80%"] + step), abs=0.05)


def test_confusions_are_shares_of_their_row_with_hidden_labels_pooled():
    counts = np.array([[6, 1, 3], [0, 1, 0], [1, 2, 1]])
    tips = parsed(confusion_matrix(counts, ["a", "b", "c"], np.array([0, 2]), "")).xpath("rect/title/text()")
    assert tips == [
        "a, a: 60.0%",
        "a, c: 30.0%",
        "a, (any other): 10.0%",
        "c, a: 25.0%",
        "c, c: 25.0%",
        "c, (any other): 50.0%",
    ]


def test_ribbons_are_as_wide_as_their_shares_at_both_ends():
    svg = parsed(chord_diagram(np.array([[0.75, 0.25], [0.0, 1.0]]), ["a", "b"], ["x", "y"]))
    angles = {}
    for ribbon in svg.xpath("path[@fill-opacity]"):
        values = [float(each) for each in ribbon.get("d").translate(str.maketrans("MAQZ", "    ")).split()]
        ends = (values[0:2], values[7:9]), (values[11:13], values[18:20])
        angles[ribbon[0].text] = [math.asin(math.dist(*end) / 2 / values[2]) for end in ends]
    whole = angles["b: 100% y"][0]
    assert {name: np.round(np.array(ends) / whole, 2).tolist() for name, ends in angles.items()} == {
        "a: 75% x": [0.75, 0.75],
        "a: 25% y": [0.25, 0.25],
        "b: 100% y": [1, 1],
    }


def test_bars_are_in_proportion():
    widths = numbers(parsed(top_words({"one": [("a", 0.4), ("b", 0.1)], "two": [("c", 0.2)]})), "rect/@width")
    assert widths / widths[0] == pytest.approx([1, 0.25, 0.5], abs=0.01)
    heights = numbers(
        parsed(pitch_class_bars(np.arange(12) / 66, list("abcdefghijkl"), "", "")), "rect/@height"
    )
    assert heights / heights[1] == pytest.approx(np.arange(12), abs=0.02)


def test_evidence_rises_for_the_winner_and_falls_for_the_runner_up():
    svg = parsed(evidence_bars(np.array([3.0, -1.0]), ["1", "2"], "a", "b"))
    tops, heights = numbers(svg, "rect[title]/@y"), numbers(svg, "rect[title]/@height")
    assert (tops[0] + heights[0], heights[0]) == pytest.approx((tops[1], 3 * heights[1]))


def test_rings_mark_the_optima():
    curve = np.array([5.0, 1.0, 9.0])
    svg = parsed(k_curves([2, 4, 8], [Panel("", {"a": curve}, higher) for higher in (False, True)], 4, ""))
    dots, rings = numbers(svg, "circle[title]/@cx"), numbers(svg, "circle[@stroke]/@cx")
    assert rings.tolist() == [dots[1], dots[5]]


def test_zipfs_law_lies_on_the_dashed_line():
    svg = parsed(zipf_plot({"words": 1000 / np.arange(1, 1001)}))
    guide, curve = (
        np.array([point.split(",") for point in line.split()], float)
        for line in svg.xpath("polyline/@points")[-2:]
    )
    assert curve[:, 1] == pytest.approx(np.interp(curve[:, 0], *guide.T), abs=0.2)


def test_entropy_classes_follow_the_ranks():
    tips = parsed(entropy_classes(np.array([1, 0, 2]), ["key", "stop", "noise"])).xpath("rect/title/text()")
    assert tips == ["100% stop", "100% key", "100% noise"]


def test_the_map_keeps_distances_where_a_plane_can():
    mixtures = np.array([[1, 0, 0], [0.5, 0.5, 0], [0, 0.1, 0.9]])
    assert pdist(project(mixtures)) == pytest.approx(pdist(np.sqrt(mixtures)))
    assert pdist(project(sparse.csr_array(mixtures))) == pytest.approx(pdist(mixtures))
    assert project(np.ones((4, 1))).tolist() == [[0, 0]] * 4


def test_names_stay_text_in_any_script(capfd):
    drawing = piece_map(np.eye(4)[:, :2], NAMES, range(4))
    assert set(parsed(drawing).xpath("text/text()")) == {*NAMES[:3], "bell   "}
    picture = Image.open(io.BytesIO(drawing.png())).convert("L")
    assert picture.width == 1.5 * drawing.width
    assert picture.crop((30, picture.height - 30, 90, picture.height)).getextrema()[0] < 100  # a name's ink
    assert capfd.readouterr() == ("", "")


def test_long_names_keep_both_ends():
    short = shortened("String quartets of Joseph Haydn, opus 20", 120)
    assert short.startswith("String") and short.endswith("20") and text_width(short) <= 120


def test_a_saved_figure_has_its_names_whole():
    names = [f"The string quartets of Joseph Haydn, opus {number}, first edition" for number in (20, 33)]
    for drawing in (
        confusion_matrix(np.eye(2), names, np.arange(2), ""),
        chord_diagram(np.eye(2), names, ["x", "y"]),
        error_boxes({name: np.array([0.1, 0.2]) for name in names}, {}),
        piece_map(np.eye(2), names, range(2)),
    ):
        svg = parsed(drawing)
        assert set(names) <= set(svg.xpath("//text/text()")) and "…" not in drawing.svg()
        left = float(svg.get("viewBox").split()[0])
        for text in svg.xpath("text[@text-anchor='end']"):
            assert float(text.get("x")) - text_width(text.text, 11) >= left


def clusters(centres, sizes, seed=0):
    """Noisy pieces of one label around each centre."""
    labels = np.repeat(list("abcd"), sizes)
    points = np.repeat(np.array(centres, float), sizes)[:, None] * np.ones(50)
    return points + np.random.default_rng(seed).normal(size=points.shape), labels.tolist()


def test_the_tree_finds_real_branches_and_supports_them():
    features, labels = clusters([0, 0.7, 3, 3.7], [8] * 4)
    tree = label_tree(sparse.csr_array(features), labels, np.arange(32), 10, 100)
    assert set(branches(tree.merges)[:2]) == {frozenset([0, 1]), frozenset([2, 3])}
    assert tree.support.tolist() == [1, 1, 1]
    *pairs, root = tree.table()
    assert {row[0] for row in pairs} == {"; ".join(tree.labels[:2]), "; ".join(tree.labels[2:])}
    assert [row[1::2] for row in (*pairs, root)] == [[2, 1], [2, 1], [4, None]] and root[2] == tree.merges[
        -1, 2
    ]
    assert tree.merges[-1, 2] == pytest.approx(3 * 50**0.5, rel=0.05)
    assert parsed(dendrogram(tree)).xpath("text[@font-weight]/text()") == ["100", "100"]


def test_copies_within_a_group_add_no_support_and_small_labels_are_not_set_apart():
    features, labels = clusters([0, 0, 0, 0], [4] * 4)
    once = label_tree(features, labels, np.arange(16), 10, 100)
    copied = label_tree(
        np.repeat(features, 9, 0), np.repeat(labels, 9).tolist(), np.arange(144) // 9, 10, 100
    )
    assert copied.support == pytest.approx(once.support) and once.support[:2].max() < 0.7
    # By the distances of plain means, the noise of three pieces would outweigh the gap between a and c.
    features, labels = clusters([0, 0, 0.45, 3], [40, 3, 40, 40])
    assert branches(label_tree(features, labels, np.arange(123), 10, 1).merges)[0] == {0, 1}
    assert label_tree(features[:43], labels[:43], np.arange(43), 10) is None
