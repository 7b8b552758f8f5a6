"""The head of the default model: from an image's embedding to Iconclass subjects.

docs/subjects.md explains the method.
"""

from iconcap_edge.subjects.confidence import fit_confidence
from iconcap_edge.subjects.examples import Examples, Work
from iconcap_edge.subjects.facets import (
    BEST_WINDOWS,
    UNKNOWN_MOTIF_LOGIT,
    FacetDetector,
    FacetTable,
    FacetWeights,
    Kind,
    Motif,
    window_features,
)
from iconcap_edge.subjects.finding import Finding
from iconcap_edge.subjects.head import IndexHead
from iconcap_edge.subjects.index import (
    INDEX_FILE,
    IndexTensors,
    SubjectVectors,
    padded_lineages,
    quantize_rows,
)
from iconcap_edge.subjects.ranking import SubjectIndex
from iconcap_edge.subjects.single_label import SingleLabelCaptions
from iconcap_edge.subjects.stories import (
    STORY_CANDIDATES,
    candidates,
    story_evidence,
    story_options,
)
from iconcap_edge.subjects.titles import weigh_title
from iconcap_edge.subjects.votes import Votes, kernel

__all__ = [
    "BEST_WINDOWS",
    "INDEX_FILE",
    "STORY_CANDIDATES",
    "UNKNOWN_MOTIF_LOGIT",
    "Examples",
    "FacetDetector",
    "FacetTable",
    "FacetWeights",
    "Finding",
    "IndexHead",
    "IndexTensors",
    "Kind",
    "Motif",
    "SingleLabelCaptions",
    "SubjectIndex",
    "SubjectVectors",
    "Votes",
    "Work",
    "candidates",
    "fit_confidence",
    "kernel",
    "padded_lineages",
    "quantize_rows",
    "story_evidence",
    "story_options",
    "weigh_title",
    "window_features",
]
