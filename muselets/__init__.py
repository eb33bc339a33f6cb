"""Read music as text: musical words, topics, and the genre or composer that they point to."""

import lazy_loader

# Names load on first use, so that `--help` and `read` never pay for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
