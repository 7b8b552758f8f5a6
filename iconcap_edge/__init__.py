"""Tells what an artwork depicts, in the terms of Iconclass.

The names in `__all__` are the public interface. Everything else is private and may change.
"""

from iconcap_edge._captioner import Captioner
from iconcap_edge._errors import DeviceError, IconcapError, InputError, SetupError
from iconcap_edge._results import Caption, Subject
from iconcap_edge._scorer import Scorer
from iconcap_edge._scores import Score, Scores
from iconcap_edge._search import Search

__version__ = "0.1.0"
__all__ = [
    "Caption",
    "Captioner",
    "DeviceError",
    "IconcapError",
    "InputError",
    "Score",
    "Scorer",
    "Scores",
    "Search",
    "SetupError",
    "Subject",
]
