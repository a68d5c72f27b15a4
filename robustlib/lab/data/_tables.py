"""Tabular data."""

import io

import numpy as np
import pandas as pd

from robustlib._core.validation import require_choice
from robustlib.lab.data._sources import read_file, source, stand_in

_HOUSING_COLUMNS = [
    *("longitude", "latitude", "housing_median_age", "total_rooms", "total_bedrooms"),
    *("population", "households", "median_income", "median_house_value"),
]
_ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status"),
    *("occupation", "relationship", "race", "sex", "capital_gain", "capital_loss"),
    *("hours_per_week", "native_country", "income"),
]
_PARTIES = ["dem", "rep", "non"]
_PRECINCT_COLUMNS = ["total", "white", "black", "natam", *_PARTIES]
_PRECINCT_COLUMNS += [
    race + party for race in ("wh", "bl", "natam") for party in _PARTIES
]
_ADULT_CATEGORIES = [_ADULT_COLUMNS[i] for i in (1, 3, 5, 6, 7, 8, 9, 13)]


def housing() -> pd.DataFrame:
    """California housing: nine numeric columns for each district of the 1990 census.

    The 207 districts with no ``total_bedrooms`` are left out; 20,433 remain.

    Example:
        >>> from robustlib.lab import data
        >>> data.housing().columns[-1]
        Smoke scale: a random stand-in replaces California housing.
        'median_house_value'
    """
    if stand_in("California housing"):
        logs = np.random.default_rng(0).normal(size=(600, len(_HOUSING_COLUMNS)))
        logs[:, -1] += logs[:, :-1].sum(1)
        return pd.DataFrame(np.exp(logs / 4), columns=_HOUSING_COLUMNS)
    table = pd.read_csv(io.BytesIO(read_file(source("housing"))))
    return table[_HOUSING_COLUMNS].dropna().reset_index(drop=True)


def precincts() -> pd.DataFrame:
    """Registered voters in 212 precincts of south-east North Carolina, in 2001.

    The index is the county and the precinct. ``white``, ``black`` and ``natam`` count
    the voters by race, and ``dem``, ``rep`` and ``non`` by party. The nine columns from
    ``whdem`` to ``natamnon`` are the true cross-table, group after group.

    Example:
        >>> from robustlib.lab import data
        >>> data.precincts().shape[1]
        Smoke scale: a random stand-in replaces the precincts.
        16
    """
    if stand_in("the precincts"):
        rng = np.random.default_rng(0)
        shares = rng.dirichlet([20, 10, 5], (40, 3))
        cells = rng.multinomial(rng.integers(5, 900, (40, 3)), shares)  # [40, 3, 3]
        parts = cells.sum((1, 2)), cells.sum(2), cells.sum(1), cells.reshape(40, 9)
        return pd.DataFrame(np.column_stack(parts), columns=_PRECINCT_COLUMNS)
    file = io.BytesIO(read_file(source("senc")))
    table = pd.read_csv(file, sep=" ")
    return table.set_index(["county", "precinct"])[_PRECINCT_COLUMNS]


def adult(split: str) -> pd.DataFrame:
    """Adult: 32,561 ``"train"`` or 16,281 ``"test"`` records of the 1994 US census.

    ``income`` is ``"<=50K"`` or ``">50K"``. A missing category reads ``"unknown"``.

    Example:
        >>> from robustlib.lab.data import adult
        >>> adult("test").shape[1]
        Smoke scale: a random stand-in replaces Adult.
        15
    """
    require_choice("split", split, ("train", "test"))
    if stand_in("Adult"):
        rng = np.random.default_rng(len(split))
        table = pd.DataFrame(rng.integers(20, 24, (400, 15)), columns=_ADULT_COLUMNS)
        table["income"] = np.where(table["age"] > 21, ">50K", "<=50K")
        return table.astype(dict.fromkeys(_ADULT_CATEGORIES, str))
    text = io.BytesIO(read_file(source(f"adult-{split}")))
    table = pd.read_csv(text, names=_ADULT_COLUMNS, skipinitialspace=True)
    table["income"] = table["income"].str.rstrip(".")
    return table.replace("?", "unknown")
