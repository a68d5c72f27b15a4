"""The book's data sets, verified each time they are read.

A loader looks in ``ROBUSTLIB_DATA``, then in the cache, then downloads. At the
``smoke`` scale it returns a small seeded stand-in, and prints that it did.
Credits and terms: :doc:`/book/reference/data`.
"""

from robustlib.lab.data._blood import Cells, blood_cells
from robustlib.lab.data._fields import Pairs, fields
from robustlib.lab.data._images import Images, cifar, fashion_mnist, mnist
from robustlib.lab.data._leaves import potato_leaves
from robustlib.lab.data._patterns import cosine_patterns
from robustlib.lab.data._series import ett
from robustlib.lab.data._sources import DataError
from robustlib.lab.data._tables import adult, housing

__all__ = [
    "Cells",
    "DataError",
    "Images",
    "Pairs",
    "adult",
    "blood_cells",
    "cifar",
    "cosine_patterns",
    "ett",
    "fashion_mnist",
    "fields",
    "housing",
    "mnist",
    "potato_leaves",
]
