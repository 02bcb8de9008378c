"""Infusions and other things that contaminate a tube."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Annotated

from pydantic import Field, NonNegativeFloat

from labvigil.results.catalogue import Section

_Share = Annotated[float, Field(gt=0, le=0.8)]


class Fluid(Section):
    contents: dict[str, float] = Field(default_factory=dict)  # in the catalogue's units
    shares: tuple[_Share, _Share] = (0.03, 0.3)
    weight: NonNegativeFloat = 2
    is_blood: bool = False  # it dilutes nothing but what `contents` lists


def all_fluids(additions: Mapping[str, Fluid]) -> dict[str, Fluid]:
    """The shipped fluids and a site's own. A weight of 0 takes one out."""
    shipped = tomllib.loads((files("labvigil.results") / "fluids.toml").read_text("utf-8"))
    fluids = {name: Fluid(**entry) for name, entry in shipped.items()} | dict(additions)
    return {name: fluid for name, fluid in fluids.items() if fluid.weight}
