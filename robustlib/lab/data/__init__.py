"""The book's data sets, verified each time they are read.

A loader looks in ``ROBUSTLIB_DATA``, then in the cache, then downloads. At the
``smoke`` scale it returns a small seeded stand-in, and prints that it did.
Credits and terms: :doc:`/book/reference/data`.
"""

from robustlib.lab.data._blood import Cells, blood_cells
from robustlib.lab.data._domains import office, pacs
from robustlib.lab.data._faces import drawn_faces
from robustlib.lab.data._fields import Pairs, fields
from robustlib.lab.data._images import (
    Images,
    cifar,
    fashion_mnist,
    mnist,
    pneumonia,
    usps,
)
from robustlib.lab.data._leaves import potato_leaves
from robustlib.lab.data._molecules import qm9
from robustlib.lab.data._mouse import mouse
from robustlib.lab.data._patterns import cosine_patterns
from robustlib.lab.data._recordings import Recordings, activities, spoken_digits
from robustlib.lab.data._scenes import scenes
from robustlib.lab.data._series import ett
from robustlib.lab.data._sources import DataError
from robustlib.lab.data._streets import STREET_CLASSES, camvid
from robustlib.lab.data._tables import adult, housing, precincts
from robustlib.lab.data._texts import java_programs, truthful_qa

__all__ = [
    "STREET_CLASSES",
    "Cells",
    "DataError",
    "Images",
    "Pairs",
    "Recordings",
    "activities",
    "adult",
    "blood_cells",
    "camvid",
    "cifar",
    "cosine_patterns",
    "drawn_faces",
    "ett",
    "fashion_mnist",
    "fields",
    "housing",
    "java_programs",
    "mnist",
    "mouse",
    "office",
    "pacs",
    "pneumonia",
    "potato_leaves",
    "precincts",
    "qm9",
    "scenes",
    "spoken_digits",
    "truthful_qa",
    "usps",
]
