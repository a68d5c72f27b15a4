"""Wasserstein batch matching: regression on the best pairing within each batch.

Chapters: :doc:`/book/transport/batch-matching` for the method, and
:doc:`/book/transport/which-loss` for when to use it.
"""

from robustlib.transport._loss import WBMLoss, wbm_loss
from robustlib.transport._matching import best_matching
from robustlib.transport._sampler import LocalBatches

__all__ = ["LocalBatches", "WBMLoss", "best_matching", "wbm_loss"]
