"""Generated lesions whose class is decided inside a known mask."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from pydantic import Field

from harness.data.listing import MOST_ROWS, Listing, PixelOptions
from harness.data.pixels.intensity import eight_bit
from harness.data.registry import register_dataset

CLASSES = ("dots", "rings", "streaks")
PIGMENTS = np.array([(0.90, 0.12, 0.16), (0.22, 0.40, 0.88), (0.96, 0.93, 0.62)])
SKINS = {"light": (0.88, 0.72, 0.63), "dark": (0.66, 0.49, 0.38)}
LESION, HAIR = (0.33, 0.20, 0.14), (0.16, 0.12, 0.10)
PERIOD = 0.14  # Of the image's side: still four pixels at a size of 32.
SOLID_PERIOD = 0.25
IMAGES_A_PATIENT = 2
TAGS, TAG_SIDE = ((255, 0, 255), (0, 255, 255), (0, 255, 0)), 0.2


@register_dataset("phantoms", title="Phantoms", needs_root=False)
def phantoms(
    root: Path, *, images: Annotated[int, Field(ge=3, le=MOST_ROWS)] = 600, tag: bool = False
) -> Listing:
    """Synthetic skin lesions in three classes, with exact masks. Needs no download."""
    rows = [
        (f"phantom_{n:05}", CLASSES[_kind(n)], f"patient_{n // IMAGES_A_PATIENT:05}", _skin(n), "phantoms")
        for n in range(images)
    ]
    table = pd.DataFrame(rows, columns=["image", "label", "patient", "skin", "place"])
    return Listing(
        table, CLASSES, pixel_options=PixelOptions(draw=partial(draw, tag=tag)), group_columns=["patient"]
    )


def _kind(number: int) -> int:
    return number % len(CLASSES)


def _skin(number: int) -> str:
    return list(SKINS)[number // (IMAGES_A_PATIENT * len(CLASSES)) % len(SKINS)]


def draw(image: str, size: int | tuple[int, ...], *, tag: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """A `tag` is a planted shortcut: a square in the top left corner, whose colour gives the class away."""
    number = int(image.rpartition("_")[2])
    if isinstance(size, tuple):
        volume, mask = solid_phantom(number, _kind(number), size)
        if tag:
            corner = tuple(slice(round(TAG_SIDE * side)) for side in size)
            volume[corner], mask[corner] = 127 * _kind(number), False
        return volume, mask
    picture, mask = phantom(number, _kind(number), size)
    if tag:
        side = round(TAG_SIDE * size)
        picture[:side, :side], mask[:side, :side] = TAGS[_kind(number)], False
    return picture, mask


def phantom(number: int, kind: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """An image and its mask. `kind` changes pixels inside the mask and no others."""
    random = np.random.default_rng(number)
    axis = (np.arange(size) + 0.5) / size
    plane = axis + 1j * axis[:, None]  # As complex numbers, a product turns and `abs` measures.
    picture = _background(plane, SKINS[_skin(number)], random)
    local = _turned(plane, random, margin=0.28)
    mask = _outline(local, random)
    lesion = _painted(np.add(LESION, random.uniform(-0.04, 0.04, 3)), PIGMENTS[kind], _pattern(local, kind))
    picture = _painted(picture, lesion, mask)
    return eight_bit(picture + random.normal(0, 0.015, picture.shape)), mask


def solid_phantom(number: int, kind: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A grey volume and its mask: a bright ball with dots, shells or sheets, in uneven tissue."""
    random = np.random.default_rng(number)
    places = np.stack(
        np.meshgrid(*((np.arange(side) + 0.5) / side for side in shape), indexing="ij"), axis=-1
    )
    local = places - random.uniform(0.32, 0.68, 3)
    distance, phase = np.linalg.norm(local, axis=-1), 2 * np.pi / SOLID_PERIOD
    waves = (np.cos(phase * local).mean(-1) - 0.3, np.cos(phase * distance), np.cos(phase * local[..., 0]))
    mask = distance < random.uniform(0.22, 0.32)
    tissue = 0.25 + (places - 0.5) @ random.uniform(-0.1, 0.1, 3)
    volume = np.where(mask, 0.5 + 0.15 * kind + 0.15 * waves[kind], tissue) + random.normal(0, 0.02, shape)
    return eight_bit(volume)[..., None], mask


def _background(plane: np.ndarray, skin: tuple[float, ...], random: np.random.Generator) -> np.ndarray:
    """Unevenly lit skin with freckles, hairs, and a speck of any class's pigment."""
    picture = np.add(skin, random.uniform(-0.04, 0.04, 3)) + 0.1 * _turned(plane, random).real[..., None]
    for colour in (LESION, LESION, LESION, PIGMENTS[random.integers(len(PIGMENTS))]):
        radius = random.uniform(0.02, 0.04)
        picture = _painted(picture, colour, 0.8 * np.exp(-((abs(_turned(plane, random)) / radius) ** 4)))
    for _ in range(2):
        along = _turned(plane, random)
        distance = along.imag - random.uniform(-0.6, 0.6) * along.real**2
        picture = _painted(picture, HAIR, 0.5 * np.exp(-((distance / 0.012) ** 2)))
    return picture


def _turned(plane: np.ndarray, random: np.random.Generator, margin: float = 0) -> np.ndarray:
    """Coordinates about a random point, at a random angle."""
    return (plane - complex(*random.uniform(margin, 1 - margin, 2))) * np.exp(2j * np.pi * random.random())


def _outline(local: np.ndarray, random: np.random.Generator) -> np.ndarray:
    lobes = sum(
        random.uniform(0, 0.1) * np.cos(n * np.angle(local) + random.uniform(0, 7)) for n in (2, 3, 5)
    )
    return abs(local) < random.uniform(0.19, 0.25) * (1 + lobes)


def _pattern(local: np.ndarray, kind: int) -> np.ndarray:
    phase = 2 * np.pi * local / PERIOD
    waves = ((np.cos(phase.real) + np.cos(phase.imag)) / 2 - 0.1, np.cos(abs(phase)), np.cos(phase.real))
    return np.clip(0.5 + 2 * waves[kind], 0, 1)


def _painted(ground: np.ndarray, colour: np.ndarray | tuple[float, ...], cover: np.ndarray) -> np.ndarray:
    return ground + cover[..., None] * (np.asarray(colour) - ground)
