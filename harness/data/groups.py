"""Groups: the images that share a patient, case, study or lesion, and so must stay in one split."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from adapters.options import OptionError
from harness.data.files import below
from harness.data.listing import OWN_COLUMNS, Listing
from harness.data.splits import SPELLINGS
from harness.data.tables.cells import one_spelling, plain
from harness.data.tables.sheets import column_name
from model_zoo.spelling import suggestion

PATHS = "paths"
Level = Literal["patient", "case", "study"]
LEVELS: dict[Level, str] = {
    "patient": r"patient(?:en)?|pa[cz]iente|u?subj(?:ect)?|participant|person|individual|donor"
    r"|(?<![a-z])(?:pat|pt|sub)",
    "case": r"(?<![a-z])case|accession|encounter|admission",
    "study": r"study|exam(?:ination)?|visit|series|lesion|nodule|tumou?r|specimen|slide",
}
"""The words for each level, from the widest. A study or lesion may be numbered within its patient."""
ID = r"(?:u?u?id|guid|identifier|no|nr|num|number|#|idx|index|key|ref|hash|pseudonym|barcode)"
BEFORE_ID = r"(?:instance|unique|record|study|pseudo|anon\w*)"
DESCRIPTIONS = r"(?:type|class|categ|age|sex|gender|group|site|loca|diag|status|grade|desc|label|image|slice)"
"""With one of these, as in `lesion_type_id`, a heading names a property."""
OTHER_IDS = rf"(?:record|sample|eye|animal|mouse|group) ?{ID}|.* accession"
RECORD_NUMBERS = (
    rf"(?:.* )?mrn(?: .*)?|(?:medical ?record|nhs|hospital) ?(?:no|nr|num|number|#)|[per]id|anon\w* ?{ID}"
)
ANSWERS = {"0", "1", "yes", "no", "y", "n", "true", "false", "case", "control", "patient", "healthy"}
PLACEHOLDERS = {"-", "--", "–", "none", "unknown", "missing"}


def _path_pattern(word: str, identifier: str) -> str:
    """Finds the first `word` that starts a word and has an id after it, and the folders above the two."""
    above = r"^(?P<above>(?:[^/]*/)*?)[^/]*?"
    return rf"{above}(?<![a-z])(?P<word>{word})(?:[-_ ]?(?:id|no|nr))?(?P<id>{identifier})"


# 901, _3fa2b1c4, -S0304, _A, and any letters in BIDS.
NUMBER = r"[-_ .#]*(?:[0-9a-f]{8,}|\d+)|[-_ ][a-z]{0,12}\d+|[-_ ][a-z]{1,2}(?![-a-z])|(?<=sub)-[a-z]+"
REST_OF_FOLDER = r"[-_ ][^/]+(?=/)"
SUBFOLDER = r"s?/[^/]*\d[^/]*(?=/)"
PATH_PATTERNS: tuple[tuple[Level, str], ...] = (
    ("patient", _path_pattern(LEVELS["patient"], NUMBER)),
    ("patient", _path_pattern("patient|subject|case", SUBFOLDER)),
    ("patient", _path_pattern("patient|subject|participant", REST_OF_FOLDER)),
    ("patient", _path_pattern("tcga", r"-\w\w-[a-z0-9]{4}")),
    # The last such part, since MIMIC sorts its patients into p10/p10000032/.
    ("patient", r"^(?P<above>).*(?<![a-z0-9])(?P<word>p)(?P<id>[-_]?\d{2,}(?![a-z0-9])|\d(?=[/_]))"),
    ("case", _path_pattern(LEVELS["case"], NUMBER)),
    ("case", _path_pattern("case", REST_OF_FOLDER)),
    ("study", _path_pattern(LEVELS["study"], NUMBER)),
)


@dataclass(frozen=True)
class Identifier:
    """A column, or a part of the paths, that may say which images belong together."""

    name: str
    values: pd.Series
    """Empty where it says nothing."""
    level: Level
    origin: Literal["declared", "heading", "bare heading", "path"]
    """A bare heading, such as `lesion`, has no word like `id`, and may well hold something else."""


@dataclass(frozen=True)
class Grouping:
    groups: pd.Series
    """Each row's group, or an empty text where nothing names one."""
    declared: pd.Series
    """The same by the first declared column alone."""
    columns: list[str]
    """The columns of ids, which are therefore no subgroups."""
    grouped_by: tuple[str, ...]
    notes: list[str]


def find_groups(table: pd.DataFrame, listing: Listing, root: Path, not_groups: Sequence[str]) -> Grouping:
    """Join all rows that share a patient, case, study or lesion, directly or through other rows."""
    candidates = list(_identifiers(table, listing, root, not_groups))
    accepted: list[Identifier] = []
    notes = []
    for candidate in sorted(candidates, key=lambda identifier: list(LEVELS).index(identifier.level)):
        if _describes_the_image(candidate, table["label"]):
            notes.append(f'"{candidate.name}" makes no groups: its values are not ids.')
            continue
        owners = _joined(accepted, table["image"])
        if candidate.level != "patient" and _counts_within(candidate.values, owners):
            notes.append(f'"{candidate.name}" is read as numbered within each group.')
            within = (owners + " " + candidate.values).str.strip().where(candidate.values != "", "")
            accepted.append(replace(candidate, values=within))
        else:
            _refuse_unclear(candidate, owners)
            accepted.append(candidate)
    grouped_by = tuple(found.name for found in accepted if _joins_images(found.values, table["image"]))
    columns = [found.name for found in accepted if found.origin != "path"]
    groups = _joined(accepted, table["image"])
    declared = next((found.values for found in candidates if found.origin == "declared"), groups.str[:0])
    return Grouping(groups, declared, columns, grouped_by, [_summary(groups, table, grouped_by), *notes])


def _summary(groups: pd.Series, table: pd.DataFrame, grouped_by: Sequence[str]) -> str:
    if not grouped_by:
        return "Each image is its own group: no column or path gives two images the same patient."
    sizes = groups[(groups != "") & ~table["image"].duplicated()].value_counts()
    alone = table["image"].nunique() - sizes.sum()
    summary = f"Grouped by {' and '.join(grouped_by)}: {len(sizes):,} groups of up to {sizes.max():,} images"
    return f"{summary}, and {alone:,} images without an id." if alone else f"{summary}."


def _identifiers(
    table: pd.DataFrame, listing: Listing, root: Path, not_groups: Sequence[str]
) -> Iterator[Identifier]:
    others = [name for name in table if name not in OWN_COLUMNS]
    excluded = {column_name(name) for name in not_groups}
    for name in excluded - {PATHS, "group", *map(column_name, others)}:
        raise OptionError("not_groups", f'there is no column "{name}". {suggestion(name, [*others, PATHS])}')
    for name in dict.fromkeys([*listing.group_columns, "group", *others]):
        meaning = _heading_meaning(name)
        if column_name(name) in excluded:
            continue
        if name in (*listing.group_columns, "group"):
            level = meaning[0] if meaning else "patient"
            yield Identifier(name, one_spelling(table[name]), level, "declared")
        elif meaning and listing.find_groups:
            values = one_spelling(table[name])
            values = values.mask(values.str.casefold().isin(PLACEHOLDERS), "")
            yield Identifier(name, values, meaning[0], "heading" if meaning[1] else "bare heading")
    if listing.find_groups and PATHS not in excluded:
        yield from _in_paths(table, root)


def _heading_meaning(heading: str) -> tuple[Level, bool] | None:
    """The level that a heading names, and whether it says plainly that it holds ids."""
    words = " ".join(re.findall(r"[a-z]+|#", heading.casefold()))
    if re.fullmatch(RECORD_NUMBERS, words):
        return "patient", True
    for level, unit in LEVELS.items():
        identifier = rf"(?:{ID}|name|code|initials|record)" if level == "patient" else ID
        with_id = rf".*(?:{unit})(?: ?s)?(?: ?{BEFORE_ID})?(?: ?{identifier}s?)+(?: .*)?"
        if re.fullmatch(rf"{with_id}|(?:id|no|nr) ?(?:{unit})", words):
            return level, True
        bare = rf"(?:(?:anon|deid|pseudo|orig)\w* ?)?(?:{unit})(?: ?(?:name|code))?"
        with_later_id = rf"(?:.* )?(?:{unit}) (?!.*{DESCRIPTIONS}).* {ID}"
        if re.fullmatch(rf"{bare}|{with_later_id}", words) or (
            level != "study" and re.fullmatch(f"{bare}s", words)
        ):
            return level, False
    return ("case", False) if re.fullmatch(OTHER_IDS, words) else None


def _in_paths(table: pd.DataFrame, root: Path) -> Iterator[Identifier]:
    """For each image, the widest level that its path names: `patient7` and not `study1` below it."""
    paths = table["file"].map(lambda file: below(root, file))
    paths = paths.str.replace(r"([a-z])([A-Z][a-z])", r"\1_\2", regex=True).str.casefold()  # leftPatient7
    pairs = zip(paths.min().split("/")[:-1], paths.max().split("/")[:-1], strict=False)
    shared = [first for first, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
    # A folder that holds all images names none, but may say what its subfolders are, as patients/ does.
    heading = (shared or [root.name.casefold()])[-1]
    paths = paths.str.removeprefix("".join(f"{folder}/" for folder in shared))
    if heading in ("patients", "subjects", "cases"):
        paths = f"{heading}/" + paths
    for level, pattern in PATH_PATTERNS:
        parts = paths.str.extract(pattern).fillna("")
        values = parts["id"].str.replace(r"^(?:s/|[-_ /.#]*)0*(?=\w)", "", regex=True)
        if values[values != ""].nunique() < 2:
            continue
        word = parts["word"][values != ""].iloc[0]
        values = (f"{level if level == 'patient' else word} " + values).where(values != "", "")
        paths = paths.mask(values != "", "")
        folders = _unnamed_folders(parts["above"], table["label"])
        if level == "study" and _counts_within(values, folders):
            yield Identifier(f"the folder above {word} in the paths", folders, "patient", "path")
        else:
            yield Identifier(f"{word} in the paths", values, level, "path")


def _unnamed_folders(folders: pd.Series, labels: pd.Series) -> pd.Series:
    """The name of each last folder, unless it is a class's or a split's."""
    names = folders.str.rstrip("/").str.rpartition("/")[2]
    return names.mask(names.isin([*SPELLINGS, *map(plain, labels.unique())]), "")


def _describes_the_image(candidate: Identifier, labels: pd.Series) -> bool:
    """Whether the values are no ids after all: one word throughout, yes and no, or the label again."""
    values = candidate.values[candidate.values != ""]
    if candidate.origin == "declared" or values.empty:
        return False
    if values.nunique() == 1 and len(values) == len(labels) and candidate.level != "patient":
        return True
    if candidate.origin == "heading":
        return False
    pairs = _pairs(values, labels[values.index])
    is_label = len(values) > len(pairs) == values.nunique() == labels.nunique()
    is_answer = set(map(plain, values.unique())) <= ANSWERS
    return is_answer or (is_label and (candidate.level != "patient" or candidate.origin == "path"))


def _counts_within(values: pd.Series, owners: pd.Series) -> bool:
    """Whether the values start again for each owner, as `study1` does for each patient."""
    pairs = _pairs(values, owners)
    count = pairs["owner"].nunique()
    few = 0 < pairs["value"].nunique() <= count
    return few and pairs["value"].value_counts().iloc[0] > max(count / 2, 1)


def _refuse_unclear(candidate: Identifier, owners: pd.Series) -> None:
    """A `study` of a few trials, each with many patients, is no id; but it cannot be told from one."""
    values = candidate.values[candidate.values != ""]
    if candidate.origin in ("declared", "path") or candidate.level == "patient":
        return
    pairs, count = _pairs(candidate.values, owners), values.nunique()
    spans_patients = len(pairs) > 2 * pairs["value"].nunique()
    few_words = count**2 < len(values) and (count <= 3 or not values.str.contains(r"\d").any())
    if spans_patients or (candidate.origin == "bare heading" and few_words):
        raise OptionError(
            "columns",
            f'it is unclear whether the column "{candidate.name}" holds ids: it has {count:,} values, such '
            f'as "{values.iloc[0]}", in {len(values):,} rows. If images with the same value belong in one '
            f"split, set `dataset.columns: {{group: {candidate.name}}}`; if not, "
            f"`dataset.not_groups: [{candidate.name}]`.",
        )


def _pairs(values: pd.Series, owners: pd.Series) -> pd.DataFrame:
    """The distinct pairs in which neither is empty."""
    return pd.DataFrame({"value": values, "owner": owners})[(values != "") & (owners != "")].drop_duplicates()


def _joins_images(values: pd.Series, images: pd.Series) -> bool:
    first = _first_row_alike(values)
    return bool((images.to_numpy() != images.to_numpy()[first]).any())


def _joined(identifiers: list[Identifier], images: pd.Series) -> pd.Series:
    """The connected components of the rows, each named by the first value of its first identifier."""
    names = pd.Series("", images.index, dtype=str)
    named = [identifier for identifier in identifiers if (identifier.values != "").any()]
    if not named:
        return names
    rows = np.arange(len(images))
    links = [_first_row_alike(values) for values in (images, *(found.values for found in named))]
    edges = np.tile(rows, len(links)), np.concatenate(links)
    graph = coo_array((np.ones(len(edges[0]), dtype=bool), edges), shape=(len(rows), len(rows)))
    components = pd.Series(connected_components(graph, directed=False)[1], images.index)
    for position, found in enumerate(named):
        values = found.values[found.values != ""].sort_values()
        if position:  # Lesion 1 is not patient 1.
            values = f"{found.name}: " + values
        first = values.groupby(components[values.index]).first()
        names = names.mask(names == "", components.map(first).fillna(""))
    return names


def _first_row_alike(values: pd.Series) -> np.ndarray:
    """For each row, the first row with the same value; for an empty one, itself."""
    codes = pd.factorize(values.str.replace(r"^0+(?=\d)", "", regex=True))[0]  # Spreadsheets make 007 a 7.
    first = np.unique(codes, return_index=True)[1][codes]
    return np.where(values != "", first, np.arange(len(values)))
