"""The parameters that all estimators share, and the values that they accept."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from .checks import COUNT, WEIGHT, Range, one_of

_AUTO = ("auto",)
PENALTIES = ("condition_penalty", "marginal_penalty", "dependence_penalty")


@dataclass(kw_only=True, repr=False, eq=False)
class SharedParameters:
    """Documented in `DDMDensity`."""

    categorical_features: Any = None
    bounds: dict[Any, tuple[Any, Any]] | None = None
    column_types: Any = None
    image_shape: tuple[int, ...] | None = None
    bijection: str = "autoregressive"
    width: int | str = "auto"
    depth: int | str = "auto"
    n_logistics: int | str = "auto"
    n_members: int | str = "auto"
    dropout: float | str = "auto"
    weight_decay: float = 0.02
    mask_fraction: float = 0.25
    condition_penalty: float = 0.0
    marginal_penalty: float = 0.0
    dependence_penalty: float = 0.0
    learning_rate: float = 0.02
    batch_size: int | str = "auto"
    max_iter: int = 1000
    max_time: float | None = None
    validation_fraction: float | str = "auto"
    n_iter_no_change: int = 4
    warm_start: bool = False
    device: str = "cpu"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0

    _ranges: ClassVar[dict[str, Range]] = {
        "bijection": one_of("autoregressive", "dense"),
        "width": Range(Integral, 2, 8192, "[]", _AUTO),
        "depth": Range(Integral, 0, 64, "[]", _AUTO),
        "n_logistics": Range(Integral, 1, 256, "[]", _AUTO),
        "n_members": Range(Integral, 1, 64, "[]", _AUTO),
        "dropout": Range(Real, 0, 1, options=_AUTO),
        "weight_decay": WEIGHT,
        "mask_fraction": Range(Real, 0, 1),
        **dict.fromkeys(PENALTIES, WEIGHT),
        "learning_rate": Range(Real, 0, ends="()"),
        "batch_size": Range(Integral, 1, options=_AUTO),
        "max_iter": COUNT,
        "max_time": Range(Real, 0, ends="()", options=(None,)),
        "validation_fraction": Range(Real, 0, 0.5, "[]", _AUTO),
        "n_iter_no_change": COUNT,
        "warm_start": one_of(False, True),
        "n_jobs": Range(Integral, ends="()", options=(None,)),
        "verbose": Range(Integral, 0, options=(False, True)),
    }

    def _check_parameters(self) -> None:
        for name, accepted in self._ranges.items():
            accepted.check(name, getattr(self, name))
        if self.bijection == "dense" and self.n_members not in ("auto", 1):
            raise ValueError(
                f"n_members={self.n_members} needs bijection='autoregressive': an "
                "average of dense models is no bijection. Leave it at 'auto'."
            )
        if self.image_shape is not None:
            self._check_image_parameters()
        for name in PENALTIES:
            if getattr(self, name) and self.bijection != "dense":
                raise ValueError(
                    f"{name} needs bijection='dense'; leave it at 0 otherwise."
                )

    def _check_image_parameters(self) -> None:
        shape = self.image_shape
        if not isinstance(shape, tuple | list) or len(shape) not in (2, 3):
            raise ValueError(
                "image_shape must be (height, width) or (height, width, channels); "
                f"got {shape!r}."
            )
        for side in shape:
            COUNT.check("Each entry of image_shape", side)
        if len(shape) == 3 and shape[0] <= 4 < min(shape[1:]):
            raise ValueError(
                f"image_shape={shape!r} seems to have its channels first. Put them "
                "last, in X too: (height, width, channels)."
            )
        clashes = {
            "categorical_features": self.categorical_features is not None,
            "bounds": self.bounds is not None,
            "column_types": self.column_types is not None,
            "bijection": self.bijection != "autoregressive",
            "n_members": self.n_members not in ("auto", 1),
        }
        for name in (name for name, clash in clashes.items() if clash):
            raise ValueError(f"With image_shape, leave {name} at its default.")
