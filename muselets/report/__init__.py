"""One self-contained page for each command, with its figures and notation."""

import lazy_loader

# A page's libraries load when it is made, so that `report=false` never pays for them.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "analyze": ["analyze_report"],
        "dating": ["estimation_report", "regression_report"],
        "predict": ["draft_passages", "predict_report"],
        "search": ["matches_report", "similar_report"],
        "select_k": ["select_k_report"],
        "train": ["train_report"],
    },
)
