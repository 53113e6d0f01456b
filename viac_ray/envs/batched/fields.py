"""Reading MuJoCo's data by name, for some simulations of a batch."""

from functools import cache
from typing import Any

import numpy as np
from mujoco.batch import Batch


class Fields:
    """`fields("xpos", "head")` is `[simulation, 3]`, and with several names `[simulation, name, 3]`.

    The values of several joints or sensors come end to end. With no name, the field comes whole.
    """

    def __init__(self, batch: Batch, physics: Any) -> None:
        self._batch, self._named = batch, physics.named.data
        self._places: dict[tuple[str, ...], tuple[np.ndarray, Any]] = {}
        # A geom's or a site's size is the same in every episode.
        self.size = cache(lambda kind, name: getattr(physics.named.model, f"{kind}_size")[name].copy())
        self.rows: slice | np.ndarray = slice(None)

    def __call__(self, field: str, *names: str) -> np.ndarray:
        """The batch starts to fill a field only once it has been asked for."""
        if (key := (field, *names)) not in self._places:
            find = getattr(self._named, field).axes.row.convert_key_item
            place = find(list(names) if names[1:] else names[0]) if names else slice(None)
            self._places[key] = self._batch.bind(field), np.array(place) if names[1:] else place
        array, place = self._places[key]
        return array[self.rows][:, place]
