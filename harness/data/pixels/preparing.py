"""From one row of a data set to its pixels and mask at the data set's size. Nothing is kept."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from harness.data.dataset import Dataset
from harness.data.faults import BadFile
from harness.data.files import is_array
from harness.data.pixels import intensity
from harness.data.pixels.decoding import MOST_PIXELS, as_bad_file, check_header, read_image, read_values
from harness.data.pixels.geometry import Geometry, times
from harness.data.pixels.intensity import Depth, UnclearPixels, eight_bit
from harness.data.pixels.mask_values import MaskBackground, exact_labels
from harness.data.pixels.masks import read_labels, read_mask, size_and_orientation
from harness.data.pixels.scans import MOST_VOXELS, Scan, array_scan, open_scan
from reports.placement import Placement


class Prepared(NamedTuple):
    pixels: np.ndarray
    """Bytes or floats, with the channels last. A deep grey image has one channel."""
    mask: np.ndarray
    """Boolean, or a segmentation's labels."""
    source: tuple[int, ...]
    guessed_bits: int = 0
    mask_backgrounds: Sequence[str] = ()
    placement: Placement | None = None


@dataclass(frozen=True)
class Source:
    """A row's image, with its files."""

    dataset: Dataset
    image: str
    file: str
    """Empty for generated data, and for one of many in an archive."""
    masks: tuple[str, ...]

    def check(self) -> int:
        """Raise `BadFile` for whatever headers show. It gives the voxels of a scan, and 0 for a picture."""
        scan = self._scan()
        if scan is None and self.file:
            check_header(self.file)
        for file in self.masks:
            if self._holds_numbers(file):
                self._mask_scan(file, scan)
            else:
                check_header(file)
        if scan is None:
            return 0
        self._geometry_of(scan)
        return math.prod(scan.shape) * scan.channels

    def prepared(self) -> Prepared:
        data, options = self.dataset, self.dataset.pixel_options
        if options.draw:
            return self._drawn(
                *options.draw(self.image, data.shape if data.sizing.is_volume else max(data.shape))
            )
        scan, depth = self._scan(), Depth(None if data.bit_depth == "each" else data.bit_depth)
        with as_bad_file(self._name):
            values = self._brightness(scan, depth)
        sides = values.size[::-1] if isinstance(values, Image.Image) else values.shape[:-1]
        geometry = self._geometry_of(scan) if scan else self._geometry(sides)
        mask, backgrounds = self._fitted_masks(self.masks, scan, geometry, keeps_labels=options.label_masks)
        if options.mask_array and scan:
            stored = options.mask_array(self.image)
            with as_bad_file(f"of {self.image}"):
                own = array_scan(stored.shape, lambda: stored, len(sides), 1).laid_on(scan)
                labels, background = exact_labels(self._oriented(own).read()[..., 0], options.mask_values)
            mask = geometry.labels(labels) if options.label_masks else geometry.mask(labels > 0)
            backgrounds = [str(background)] if background else []
        pixels = self._fitted(values, geometry)
        return Prepared(pixels, mask, sides, depth.guessed, backgrounds, self._placement(scan, geometry))

    def fitted_mask(self, files: Sequence[str]) -> np.ndarray:
        """What any mask files of this image mark together, at the data set's size."""
        scan = self._scan()
        with as_bad_file(self._name):
            sides = scan.shape if scan else size_and_orientation(self.file)[0][::-1]
        geometry = self._geometry_of(scan) if scan else self._geometry(sides)
        return self._fitted_masks(files, scan, geometry, keeps_labels=False)[0]

    @property
    def _name(self) -> str:
        return self.file or self.image

    def _holds_numbers(self, file: str) -> bool:
        return self.dataset.sizing.is_volume or is_array(file)

    def _scan(self) -> Scan | None:
        """As it is stored. None for a picture."""
        data, array = self.dataset, self.dataset.pixel_options.array
        with as_bad_file(self._name):
            if array:
                shape = data.pixel_options.array_shape or array(self.image).shape
                scan = array_scan(shape, lambda: array(self.image), len(data.shape), data.stored_channels)
            elif self.file and self._holds_numbers(self.file):
                scan = open_scan(self.file, len(data.shape), data.stored_channels)
            else:
                return None
            self._require_channels(scan.channels)
        return scan

    def _require_channels(self, stored: int) -> None:
        data = self.dataset
        if stored > 1 and len(data.intensity) > 1:
            raise UnclearPixels(
                f"has {stored} channels", "Several windows need one. Give one `dataset.intensity`."
            )
        found = stored * max(1, len(data.intensity))
        if found != data.channels and (found, data.channels, len(data.shape)) != (1, 3, 2):
            raise UnclearPixels(
                f"has {found} channel(s), and the data set {data.channels}", "Give all the same."
            )

    def _oriented(self, scan: Scan) -> Scan:
        return scan.oriented(self.dataset.sizing.orientation)

    def _geometry_of(self, scan: Scan) -> Geometry:
        with as_bad_file(self._name):
            oriented = self._oriented(scan)
            if self.dataset.sizing.spacing and not oriented.spacing:
                raise UnclearPixels(
                    "does not give its spacing", "Remove `dataset.spacing`, or save it as NIfTI."
                )
        return self._geometry(oriented.shape, oriented.spacing)

    def _geometry(self, sides: tuple[int, ...], spacing: tuple[float, ...] = ()) -> Geometry:
        geometry = Geometry(self.dataset.sizing, sides, spacing)
        if len(sides) == 2 and math.prod(geometry.scaled) > MOST_PIXELS:
            cause = f"is {times(sides[::-1])}, and would have over {MOST_PIXELS:,} pixels when resized"
            raise BadFile(self._name, cause, "Cut it nearer to a square, or remove `dataset.crop`.")
        if math.prod(map(max, sides, geometry.scaled)) > MOST_VOXELS:
            cause = f"would have over {MOST_VOXELS:,} voxels on its way to {times(geometry.scaled)}"
            raise BadFile(self._name, cause, "Check its spacing, `dataset.spacing` and `dataset.crop`.")
        return geometry

    def _brightness(self, scan: Scan | None, depth: Depth) -> Image.Image | np.ndarray:
        """Bytes or floats with their channels last, or a picture where Pillow can resize it as one."""
        data, values = self.dataset, None if scan is None else self._oriented(scan).read()
        if data.intensity:
            values, is_inverted = read_values(self.file) if values is None else (values, False)
            self._require_channels((values := np.atleast_3d(values)).shape[-1])
            values = intensity.scaled(values, data.intensity)
            values = 1 - values if is_inverted else values
        elif values is None:
            if isinstance(picture := read_image(self.file, depth), Image.Image):
                return picture
            values = np.atleast_3d(picture)
        elif values.dtype != np.uint8:
            values = depth.brightness(values.astype(np.float32) if values.dtype == bool else values)
        if values.dtype != np.uint8 and (data.eight_bit or data.pixel_options.enhance):
            values = eight_bit(values)
        if values.dtype == np.uint8 and values.shape[2:] in ((1,), (3,)):
            return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        return values

    def _fitted(self, values: Image.Image | np.ndarray, geometry: Geometry) -> np.ndarray:
        black, white = self.dataset.value_range
        pixels = geometry.image(values, padding=min(1, max(0, black / (black - white))))  # The network's zero
        if pixels.dtype == np.uint8 and pixels.shape[-1] < self.dataset.channels:
            pixels = pixels.repeat(self.dataset.channels, axis=-1)
        enhance = self.dataset.pixel_options.enhance
        return enhance(pixels) if enhance else pixels

    def _drawn(self, pixels: np.ndarray, mask: np.ndarray) -> Prepared:
        geometry = self._geometry(mask.shape)
        if mask.shape != self.dataset.shape:  # Generated images are square.
            pixels, mask = geometry.image(Image.fromarray(pixels)), geometry.mask(mask)
        options = self.dataset.pixel_options
        mask = mask.astype(np.uint8 if options.label_masks else bool)
        return Prepared(options.enhance(pixels) if options.enhance else pixels, mask, geometry.source)

    def _mask_scan(self, file: str, scan: Scan | None) -> Scan:
        mask = open_scan(file, len(self.dataset.shape))
        with as_bad_file(file):
            if scan is None:
                scan = Scan(size_and_orientation(self.file)[0][::-1], 1, mask.read)
            laid = mask.laid_on(scan)
            # By the scan's affine, since rounding could turn a mask at 45° another way.
            return self._oriented(Scan(laid.shape, 1, laid.read, scan.affine, scan.is_oriented))

    def _fitted_masks(
        self, files: Sequence[str], scan: Scan | None, geometry: Geometry, *, keeps_labels: bool
    ) -> tuple[np.ndarray, list[str]]:
        """What the files mark together, and their backgrounds."""
        together, backgrounds = np.zeros(self.dataset.shape, np.uint8 if keeps_labels else bool), []
        for file in files:
            mask, background = self._mask(file, scan, keeps_labels=keeps_labels)
            together = np.maximum(
                together, geometry.labels(mask) if keeps_labels else geometry.mask(mask > 0)
            )
            backgrounds += [str(background)] if background else []
        return together, backgrounds

    def _mask(
        self, file: str, scan: Scan | None, *, keeps_labels: bool
    ) -> tuple[np.ndarray, MaskBackground | None]:
        options = self.dataset.pixel_options
        if self._holds_numbers(file):
            with as_bad_file(file):
                return exact_labels(self._mask_scan(file, scan).read()[..., 0], options.mask_values)
        inside, background = read_mask(file, self.file, options)
        return read_labels(file, self.file, options) if keeps_labels else inside, background

    def _placement(self, scan: Scan | None, geometry: Geometry) -> Placement | None:
        if scan is None or scan.affine is None:
            return None
        return Placement.of(self._oriented(scan).affine @ geometry.to_source(), scan.affine, scan.shape)
