"""Wide ResNet on NumPy arrays."""

from __future__ import annotations

import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tachy import _core
from tachy._core import InputError
from tachy._misuse import FixedOptions, OptionValues, constructor
from tachy._training import AnyPath, Session, describe_options, full_path, settings_of

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from tachy import _options

# Without channels_last, an axis of at most this size is taken to be the channels.
MAX_GUESSED_CHANNELS = 4
# Large enough for standardised pixels, and small enough to catch floats from 0 to 255.
MAX_FLOAT_PIXEL = 32
# As arrays, images of these modes would be mistaken for greyscale, RGB or RGBA.
UNSUPPORTED_PILLOW_MODES = ("P", "PA", "CMYK", "YCbCr", "LAB", "HSV", "RGBa", "RGBX")
FIXED_BY_WEIGHTS = ("model", "classes")
FIXED_BY_CONSTRUCTOR = (*FIXED_BY_WEIGHTS, "dropout", "conv_algo", "layout", "device")


def _refuse_options(options: Mapping[str, object], names: Sequence[str], call: str) -> None:
    for name in options.keys() & names:
        raise InputError(f"{call} cannot change {name}; give it to WideResNet()")


class WideResNet(FixedOptions):
    """A classifier of images, which takes its channels, classes and input statistics from the first fit().

    Images are [count, height, width], [count, height, width, channels] or [count, channels, height, width]:
    integers from 0 to 255, or floats from 0 to 1. Give `channels_last` if the shape is ambiguous. A
    classifier may be used by one thread at a time.
    """

    _option_names = frozenset(
        {"depth", "width", "channels_last", "lr", *(x.name for x in _core.classifier_options({}))}
    )
    _to_change_option = "give options to the constructor or to fit()"

    def __init__(
        self,
        depth: int = 16,
        width: int = 4,
        *,
        channels_last: bool | None = None,
        **options: Unpack[_options.WideResNet],
    ) -> None:
        self._start({"model": f"wrn-{depth}-{width}", **settings_of(options)}, None, channels_last)
        self._seed_is_random = options.get("seed", 0) is None

    def _start(self, settings: dict[str, Any], weights: AnyPath | None, channels_last: bool | None) -> None:
        self._settings = self._latest_settings = settings
        self._channels_last = channels_last
        self._engine = _core.Classifier(settings, weights)
        self.evaluation = {}

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle holds the weights, if there are any yet."""
        if self._engine.channels() == 0:
            return vars(self) | {"_engine": None}
        with tempfile.TemporaryDirectory() as folder:
            self.save(Path(folder, "model"))
            return vars(self) | {"_engine": (Path(folder, "model").read_bytes(), self._engine.progress())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_engine"] is None:
            engine = _core.Classifier(state["_settings"], None)
        else:
            model, progress = state["_engine"]
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "model").write_bytes(model)
                engine = _core.Classifier(state["_settings"], Path(folder, "model"))
            engine.set_progress(progress)
        vars(self).update(state, _engine=engine)

    @constructor
    def load(
        cls, path: AnyPath, *, channels_last: bool | None = None, **options: Unpack[_options.WideResNet]
    ) -> Self:
        """Reads a model file, or that of a run's folder. fit() then continues from its weights."""
        loaded = cls.__new__(cls)
        _refuse_options(options, FIXED_BY_WEIGHTS, "load()")
        loaded._start(settings_of(options), path, channels_last)
        loaded._seed_is_random = options.get("seed", 0) is None
        loaded._settings["model"] = loaded._engine.model()
        return loaded

    def fit(
        self,
        images: ArrayLike,
        labels: ArrayLike,
        *,
        eval_data: tuple[ArrayLike, ArrayLike] | None = None,
        callback: Callable[[Self], object] | Sequence[Callable[[Self], object]] | None = None,
        progress_bar: bool = False,
        out: AnyPath | None = None,
        overwrite: bool = False,
        resume: bool = False,
        **options: Unpack[_options.Fit],
    ) -> Self:
        """Trains for one whole learning-rate schedule. `options` override the constructor's for this call.

        With `out` it writes a run's folder, and `resume` continues the run there, given the same data and
        options. A callback runs after each step, and stops the call by returning False.
        """
        if (resume or overwrite) and out is None:
            raise InputError(f"{'resume' if resume else 'overwrite'} needs the run's folder as out")
        _refuse_options(options, FIXED_BY_CONSTRUCTOR, "fit()")
        settings = self._settings | settings_of(options)
        if eval_data is None and settings.get("eval_every", 0) != 0:
            raise InputError("eval_every needs eval_data")
        if resume and out is not None and options.get("seed", None if self._seed_is_random else 0) is None:
            settings["seed"] = _core.run_settings(out)["seed"]
        data = self._labelled(images, labels)
        held_out = None if eval_data is None else self._labelled(*eval_data)

        def on_start(steps: int, budget: int) -> None:
            self._latest_settings, self.evaluation = settings, {}
            if count := self._engine.training_samples():
                warnings.warn(
                    f"{count} of the images of eval_data are also training images, and for those the "
                    "score is training accuracy",
                    stacklevel=3,
                )
            session.start(steps, budget)

        folder = None if out is None else full_path(out)
        with Session(self, callback, progress_bar, folder, overwrite, resume) as session:
            scores = self._engine.fit(settings, data, held_out, on_start, session)
        self.evaluation = dict(scores)
        if eval_data is not None and out is None and not scores:
            self.evaluation = self.evaluate(*eval_data)
        return self

    def logits(self, images: ArrayLike) -> NDArray[np.float32]:
        """The logits, of shape [count, classes]. The images of a list may differ in size."""
        if isinstance(images, list | tuple) and len({np.shape(image) for image in images}) > 1:
            return np.concatenate([self.logits([image]) for image in images])
        logits: NDArray[np.float32] = self._engine.logits(self._images(images))
        return logits

    def predict(self, images: ArrayLike) -> NDArray[np.int64]:
        """The most likely label of each image."""
        return np.asarray(self.logits(images).argmax(axis=1), np.int64)

    def evaluate(self, images: ArrayLike, labels: ArrayLike) -> dict[str, float]:
        """The accuracy, from 0 to 1, the mean loss, and the count of samples."""
        return dict(self._engine.evaluate(self._labelled(images, labels)))

    def save(self, path: AnyPath) -> None:
        self._engine.save(path)

    def export_c(self, path: AnyPath, image_size: int | tuple[int, int] | None = None) -> None:
        """Writes C99 for one image of `image_size`, by default that of the training images.

        For net.c or net.h it is net_forward(image, logits), with floats from 0 to 1, channels first.
        """
        self._engine.export_c(path, (image_size, image_size) if isinstance(image_size, int) else image_size)

    def export_onnx(self, path: AnyPath) -> None:
        """Writes an ONNX file whose input is float32 [count, channels, height, width], from 0 to 1."""
        self._engine.export_onnx(path)

    @property
    def evaluation(self) -> dict[str, float]:
        """The latest scores on fit()'s eval_data; training_samples counts those also trained on."""
        return self._evaluation

    @evaluation.setter
    def evaluation(self, scores: dict[str, float]) -> None:
        count = self._engine.training_samples() if scores else 0
        self._evaluation = scores | ({"training_samples": count} if count else {})

    @property
    def options(self) -> dict[str, Any]:
        """The value of every option in the latest fit(), or before any fit() the constructor's."""
        values = {option.name: option.value for option in _core.classifier_options(self._latest_settings)}
        return OptionValues(values, self._refuse_assignment)

    @property
    def steps(self) -> int:
        """The number of optimiser steps in the latest fit()."""
        return self._engine.steps()

    @property
    def metrics(self) -> dict[str, float]:
        """The latest loss, accuracy and learning_rate in training, as means over up to `log_every` steps."""
        return self._engine.metrics()

    def _images(self, images: ArrayLike) -> NDArray[Any]:
        for image in images if isinstance(images, list | tuple) else [images]:
            if (mode := getattr(image, "mode", None)) in UNSUPPORTED_PILLOW_MODES:
                raise InputError(f"an image has the mode {mode}; give image.convert('RGB') or 'RGBA'")
        try:
            array = np.asarray(images)
        except ValueError:
            raise InputError(
                "the images must all have one shape; only predict() and logits() take a mix"
            ) from None
        if array.ndim not in (3, 4) or array.dtype.kind not in "biuf":
            raise InputError(
                f"images must be numbers with 3 or 4 axes, the first for the count, not {array.dtype} of "
                f"shape {array.shape}"
            )
        if array.ndim == 3 and self._engine.channels() > 1:
            raise InputError(f"the images have shape {array.shape}; for one image, give image[None]")
        if array.ndim == 3:
            array = array[:, None]
        elif self._has_channels_last(array.shape):
            array = array.transpose(0, 3, 1, 2)
        if array.dtype.kind in "iu":
            if array.size > 0 and (array.min() < 0 or array.max() > 255):
                raise InputError(
                    f"integer images must range from 0 to 255, not from {array.min()} to {array.max()}; "
                    "scale them to floats from 0 to 1"
                )
            return np.ascontiguousarray(array, np.uint8)
        if not np.isfinite(array).all():
            raise InputError("the images hold NaN or infinity")
        if array.size > 0 and array.min() < -MAX_FLOAT_PIXEL:
            raise InputError(f"float images must range from 0 to 1, not from {array.min():g}")
        if array.size > 0 and array.max() > MAX_FLOAT_PIXEL:
            raise InputError(
                f"float images must range from 0 to 1, not to {array.max():g}; divide them by 255"
            )
        return np.ascontiguousarray(array, np.float32)

    def _has_channels_last(self, shape: tuple[int, ...]) -> bool:
        if self._channels_last is not None:
            return self._channels_last
        known = self._engine.channels()
        first, last = (
            size == known if known else size <= MAX_GUESSED_CHANNELS for size in (shape[1], shape[3])
        )
        if known == 3 and not first and not last:  # RGBA
            first, last = shape[1] == 4, shape[3] == 4
        if first == last:
            cause = (
                f"this classifier takes {known} channels"
                if known and not first
                else "the channel axis is ambiguous; give channels_last"
            )
            raise InputError(f"the images have shape {shape}, and {cause}")
        return last

    def _labelled(self, images: ArrayLike, labels: ArrayLike) -> tuple[NDArray[Any], NDArray[np.int64]]:
        pixels, numbers = self._images(images), np.asarray(labels)
        if numbers.shape not in ((len(pixels),), (len(pixels), 1)):
            raise InputError(
                f"there must be one label for each of {len(pixels)} images, not an array of shape "
                f"{numbers.shape}"
            )
        if (
            numbers.dtype.kind not in "biuf"
            or not (np.isfinite(numbers) & (numbers == np.floor(numbers * 1))).all()
        ):
            raise InputError(
                "labels must be non-negative integers; numpy.unique(labels, return_inverse=True) gives those"
            )
        return pixels, np.ascontiguousarray(numbers.ravel(), np.int64)


WideResNet.__doc__ = f"{WideResNet.__doc__}{describe_options(_core.classifier_options({}))}"
