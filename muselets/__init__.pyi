from .errors import MuseletsError as MuseletsError
from .errors import ReadError as ReadError
from .readers import read as read
from .score import Piece as Piece
from .topics.lda import LDA as LDA
