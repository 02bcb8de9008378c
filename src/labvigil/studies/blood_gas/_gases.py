"""One row for each gas, with its recorded and its true type, and the three sets."""

import numpy as np
import polars as pl
from sklearn.model_selection import train_test_split

from labvigil.checks.gas_features import GASES, completed
from labvigil.formats import Source
from labvigil.results import physiology
from labvigil.results.catalogue import name_key
from labvigil.results.errors import InputError
from labvigil.results.table import GAS_TYPES, hours, specimens_of
from labvigil.studies.request import Request
from labvigil.studies.side_tables import among, read_side_table, understood

# The paper's 17 variables, each with the analytes that can give it when they are in the gas's own specimen.
VARIABLES = {
    "pH": ("ph",),
    "pCO2": ("pco2",),
    "pO2": ("po2",),
    "SO2": ("so2",),
    "Base excess": ("base_excess",),
    "Standard bicarbonate": ("standard_bicarbonate", "sbc", "sthco3"),
    "Anion gap": ("anion_gap",),
    "p50": ("p50",),
    "Methaemoglobin": ("methemoglobin", "methb", "fmethb"),
    "Haemoglobin": ("hemoglobin_gas", "hemoglobin"),
    "Haematocrit": ("hematocrit_gas", "hematocrit"),
    "Sodium": ("sodium_gas", "sodium"),
    "Potassium": ("potassium_gas", "potassium"),
    "Calcium": ("ionized_calcium",),
    "Chloride": ("chloride_gas", "chloride"),
    "Glucose": ("glucose_gas", "glucose"),
    "Lactate": ("lactate",),
}
FEWEST_OF_A_TYPE = 40  # arterial and non-arterial gases
_FEWEST_HELD_OUT, _FEWEST_TO_DEVELOP = 5, 25  # of each type
_HELD_OUT, _TESTING = 0.2, 0.2
_NEW_ADMISSION = 7 * 24  # hours without a gas
_STANDARD_PCO2, _STANDARD_P50, _STEEP_BELOW = 40.0, 26.86, 97  # mmHg, mmHg, and the SO2 up to which p50 can be had
_KILOPASCALS_BELOW = 15  # the median of a pCO2 without a unit


def gases_of(request: Request, reviewed: Source | None) -> pl.DataFrame:
    """By patient and time. `entered` and `venous` are true for non-arterial, as recorded and as reviewed."""
    results, catalogue = request.results, request.settings.catalogue
    typed = results.filter(
        pl.col("specimen_type").is_in(GAS_TYPES), pl.col("analyte").is_in(["po2", "so2"]).any().over("specimen_id")
    )
    if typed.is_empty():
        raise InputError(
            "The blood-gas study needs gases with a pO2 or an oxygen saturation, and a specimen type such as arterial "
            "or venous. There are none."
        )
    if (np.median(typed.filter(analyte="pco2")["value"].to_list() or [np.inf])) < _KILOPASCALS_BELOW:
        typed = typed.with_columns(
            pl.col("unit").fill_null(pl.when(pl.col("analyte").is_in(["po2", "pco2"])).then(pl.lit("kPa")))
        )
    typed = catalogue.converted(typed, {name: catalogue[name].unit for name in GASES})
    gases = specimens_of(typed).with_columns(hours=hours(), entered=pl.col("specimen_type") != "arterial")
    gases = gases.sort("patient_id", "hours", "specimen_id").with_columns(venous="entered")
    present = {name_key(name): name for name in typed["analyte"].unique().sort()}
    for variable, names in VARIABLES.items():
        analyte = next((present[key] for key in map(name_key, names) if key in present), "")
        own = typed.filter(analyte=analyte).unique("specimen_id", keep="first")
        gases = gases.join(
            own.select("specimen_id", pl.col("value").alias(variable)),
            on="specimen_id",
            how="left",
            maintain_order="left",
        )
    if reviewed is not None:
        gases = gases.update(_reviews(reviewed, gases, request), on="specimen_id")
    opens = (pl.col("hours").diff().over("patient_id") > _NEW_ADMISSION).fill_null(True)
    return _calculated(gases).with_columns(admission=opens.cum_sum())


def _reviews(source: Source, gases: pl.DataFrame, request: Request) -> pl.DataFrame:
    what, meanings = "the reviewed gases", {kind: kind != "arterial" for kind in (*GAS_TYPES, "non-arterial")}
    table = read_side_table(source, f"a table of {what}", request.settings, ["specimen_id", "specimen_type"])
    table = understood(table, "specimen_type", among("specimen_type", meanings), what, f"one of {', '.join(meanings)}")
    table = table.drop_nulls().unique().rename({"specimen_type": "venous"})
    if not table["specimen_id"].is_in(gases["specimen_id"].implode()).any():
        raise InputError("None of the reviewed gases is in the results. Check their specimen_id column.")
    if table["specimen_id"].is_duplicated().any():
        raise InputError("A reviewed gas is given as both arterial and non-arterial. Give each one type.")
    return table


def _calculated(gases: pl.DataFrame) -> pl.DataFrame:
    """With the gaps filled that the equations of Severinghaus and Siggaard-Andersen can fill."""
    label = {names[0]: variable for variable, names in VARIABLES.items()}
    given = {name: gases[label[name]].to_numpy() for name in GASES}
    found = completed(given)
    bicarbonate = 0.0307 * found["pco2"] * 10 ** (found["ph"] - 6.1)
    excess = np.where(
        np.isnan(given["base_excess"]), physiology.base_excess(bicarbonate, found["ph"]), given["base_excess"]
    )
    standard_ph = physiology.acidity_from_excess(excess.clip(-35, 40), np.full(len(excess), _STANDARD_PCO2))
    steep = np.where(given["so2"] <= _STEEP_BELOW, given["so2"].clip(1), np.nan)
    found |= {
        "base_excess": excess,
        "standard_bicarbonate": 0.0307 * _STANDARD_PCO2 * 10 ** (standard_ph - 6.1),
        "p50": _STANDARD_P50 * given["po2"] / physiology.tension(steep),
    }
    return gases.with_columns(pl.col(label[n]).fill_null(pl.Series(x, nan_to_null=True)) for n, x in found.items())


def sets_of(gases: pl.DataFrame, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The training, testing and hold-out rows. Whole patients are held out, with their share of both types."""
    venous, patient = gases["venous"].to_numpy(), gases["patient_id"].rle_id().to_numpy()
    counts = np.bincount(venous, minlength=2)
    if counts.min() < FEWEST_OF_A_TYPE:
        raise InputError(
            f"The blood-gas study needs {FEWEST_OF_A_TYPE} arterial and as many non-arterial gases, but there are "
            f"{counts[0]:,} and {counts[1]:,}."
        )
    sizes = np.bincount(patient)
    for _ in range(500):
        order = rng.permutation(len(sizes))
        held = np.isin(patient, order[: np.searchsorted(sizes[order].cumsum(), _HELD_OUT * len(venous)) + 1])
        inside = np.bincount(venous[held], minlength=2)
        fair = (inside >= 0.75 * _HELD_OUT * counts) & (inside <= 1.75 * _HELD_OUT * counts)
        if (fair & (inside >= _FEWEST_HELD_OUT) & (counts - inside >= _FEWEST_TO_DEVELOP)).all():
            rest, seed = np.flatnonzero(~held), int(rng.integers(2**31))
            training, testing = train_test_split(rest, test_size=_TESTING, stratify=venous[rest], random_state=seed)
            return training, testing, np.flatnonzero(held)
    raise InputError("The gases come from too few patients to hold out a fifth of both types by patient.")
