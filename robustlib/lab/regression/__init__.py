"""Regression under label noise: the noise, the rival losses, and two networks.

Chapter: :doc:`/book/transport/wbm-navier-stokes`.
"""

from robustlib.lab.regression._calibrated import CalibratedDRO, calibrated_weights
from robustlib.lab.regression._cno import CNO
from robustlib.lab.regression._noise import corrupt
from robustlib.lab.regression._training import LOSSES, Fit, error, fit
from robustlib.lab.regression._tsmixer import TSMixer
from robustlib.lab.regression._worst_cases import chi_square, cvar, wasserstein_risk

__all__ = [
    "CNO",
    "LOSSES",
    "CalibratedDRO",
    "Fit",
    "TSMixer",
    "calibrated_weights",
    "chi_square",
    "corrupt",
    "cvar",
    "error",
    "fit",
    "wasserstein_risk",
]
