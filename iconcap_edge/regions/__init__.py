"""The paper's Faster R-CNN detector, and the `.npz` files that hold its region features.

docs/regions.md describes both.
"""

from iconcap_edge.regions.boxes import box_iou
from iconcap_edge.regions.choice import SURE
from iconcap_edge.regions.detector import CPU_TRUNK, KNOWN_SIDE, Detector, open_detector
from iconcap_edge.regions.features import Regions, is_region_file, read_input, read_regions
from iconcap_edge.regions.folder import RegionFolder, one_for_each_stem
from iconcap_edge.regions.preprocessing import STRIDES, DetectorInput, detector_input

__all__ = [
    "CPU_TRUNK",
    "KNOWN_SIDE",
    "STRIDES",
    "SURE",
    "Detector",
    "DetectorInput",
    "RegionFolder",
    "Regions",
    "box_iou",
    "detector_input",
    "is_region_file",
    "one_for_each_stem",
    "open_detector",
    "read_input",
    "read_regions",
]
