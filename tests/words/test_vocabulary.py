import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from muselets import MuseletsError
from muselets.words.ngram import NgramWords
from muselets.words.occurrences import Runs
from muselets.words.pitch_class import PitchClassWords
from muselets.words.weights import TfIdf, capped
from tests.pieces import melody, random_piece

TUNES = [melody("C4:4 D4:4 D4:4"), melody("C4:4 D4:4 E4:4"), melody("C4:4 F4:4")]


def table(words, pieces):
    names = words.get_feature_names_out()
    return [{n: c for n, c in zip(names, row, strict=True) if c} for row in words.transform(pieces).toarray()]


@pytest.mark.parametrize(
    ("limits", "kept"),
    [({}, "CDEF"), ({"min_pieces": 2}, "CD"), ({"max_share": 0.7}, "DEF"), ({"max_words": 2}, "CD")],
)
def test_frequency_limits(limits, kept):
    assert sorted(PitchClassWords(transpose=False, **limits).fit(TUNES).get_feature_names_out()) == list(kept)


def test_unknown_words_are_left_out_and_the_row_is_kept():
    words = PitchClassWords(transpose=False).fit(TUNES)
    assert table(words, [melody("A4:4"), melody("D4:4 B4:4 D4:4")]) == [{}, {"D": 2}]


def test_an_empty_vocabulary_names_the_limit():
    with pytest.raises(MuseletsError, match=r"vocabulary is empty.*min_pieces"):
        PitchClassWords(min_pieces=4).fit(TUNES)


def test_a_fit_on_prepared_rows_sees_no_other_piece():
    pieces = [random_piece(seed) for seed in range(8)]
    rows = np.array([1, 4, 6])
    shared, alone = NgramWords(), NgramWords()
    counts = shared.fit_transform(shared.prepare(pieces)[rows])
    assert (counts != alone.fit_transform([pieces[row] for row in rows])).nnz == 0
    assert np.array_equal(shared.vocabulary_.codes, alone.vocabulary_.codes)


def test_codes_are_splitmix64_as_checkpoints_expect():
    word = Runs(np.array([0], np.int32), np.array([0]), np.array([1], np.int32), np.array([3], np.int8))
    assert word.codes()[0] == 3 << 56 | 0xE220A8397B1DCDAF >> 8  # SplitMix64's first output from seed 0


def test_tfidf_matches_scikit_learn_view_by_view():
    counts = sparse.csr_array(np.random.default_rng(0).poisson(0.7, (20, 30)).astype(np.float32))
    views = np.repeat([0, 1], 15)
    expected = [TfidfTransformer(sublinear_tf=True).fit_transform(counts[:, views == v]) for v in (0, 1)]
    found = TfIdf().fit(counts, views=views).transform(counts)
    np.testing.assert_allclose(found.toarray(), sparse.hstack(expected).toarray() / 2**0.5, atol=1e-6)


def test_long_pieces_are_scaled_to_the_cap():
    counts = sparse.csr_array(np.array([[1, 1], [2, 1], [0, 0], [90, 30]], np.float32))
    np.testing.assert_allclose(capped(counts, 2).toarray(), [[1, 1], [2, 1], [0, 0], [4.5, 1.5]])
