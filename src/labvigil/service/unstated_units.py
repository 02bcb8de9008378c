"""Whether an unstated unit is the model's is told from the laboratory's recent results, and not from one patient's."""

from collections.abc import Sequence

import polars as pl
import sqlalchemy as sa

from labvigil.model import Model
from labvigil.service.configuration import Configuration
from labvigil.service.store.histories import Specimen
from labvigil.service.store.packing import may_lack_a_unit, unpacked
from labvigil.service.store.schema import specimens

_RESULTS = 20_000
_KEPT = ["specimen_id", "patient_id", "analyte", "test_code", "value", "unit"]
_RECENT = specimens.select().where(specimens.c.until.is_(None)).order_by(specimens.c.id.desc()).limit(_RESULTS // 10)


class UnstatedUnits:
    def __init__(self) -> None:
        self._configuration: int | None = None
        self._sample, self._doubted = pl.DataFrame(), dict[str, str]()

    def doubted(
        self, connection: sa.Connection, model: Model, configuration: Configuration, new: Sequence[Specimen]
    ) -> dict[str, str]:
        """As `Scope.doubted_units`, with the `new` specimens taken into the sample."""
        scope, afresh = model.manifest.scope, self._configuration != configuration.id
        unknown = {name for name, unit in scope.units.items() if not unit}
        unknown |= {code for code, name in scope.codes.items() if name in unknown}
        if not afresh and not (new := [one for one in new if may_lack_a_unit(one.results, unknown)]):
            return self._doubted
        fresh = scope.unitless(unpacked([*connection.execute(_RECENT).all()[::-1], *new] if afresh else new)[_KEPT])
        if afresh or fresh.height:
            sample = fresh if afresh else pl.concat([self._sample, fresh])
            self._sample = sample.unique(["specimen_id", "analyte"], keep="last", maintain_order=True).tail(_RESULTS)
            self._doubted = scope.doubted_units(self._sample, configuration.settings.catalogue)
            self._configuration = configuration.id
        return self._doubted
