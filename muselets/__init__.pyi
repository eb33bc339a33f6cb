from .errors import MuseletsError as MuseletsError
from .errors import ReadError as ReadError
from .readers import read as read
from .score import Piece as Piece
from .topics.lda import LDA as LDA
from .words.measure import MeasureWords as MeasureWords
from .words.ngram import NgramWords as NgramWords
from .words.pitch_class import PitchClassWords as PitchClassWords
