import networkx
import numpy as np
import pandas as pd
import pytest

from adapters.options import OptionError
from harness.refusal import Refusal

ROWS = range(40)
PATIENTS = [f"p{n // 4}" for n in ROWS]


@pytest.fixture
def grouped(load, tmp_path):
    """Load forty images of two classes with these further columns."""

    def grouped(columns, /, **keys):
        rows = pd.DataFrame({"image": [f"{n}.png" for n in ROWS], "label": ["a", "b"] * 20} | columns)
        rows.to_csv(tmp_path / "rows.csv", index=False)
        return load("table", tmp_path / "rows.csv", **{"trains": True} | keys)

    return grouped


def partition(values):
    return {frozenset(rows) for rows in pd.Series(range(len(values))).groupby(list(values)).groups.values()}


def assert_grouped_as(dataset, owners):
    assert partition(dataset.table["group"]) == partition(owners)
    assert dataset.table["split"].groupby(list(owners)).nunique().max() == 1


@pytest.mark.parametrize(
    "heading",
    [
        "case_id", "Patient No", "patientId", "StudyInstanceUID", "MRN", "Case", "Patient #",
        "PatientName", "Subject Code", "subj", "pt_id", "PID", "Accession Number", "participant_id",
        "id_patient", "anon_patient_id", "Lesion-ID", "Medical Record Number", "USUBJID",
        "Patient ID (anonymised)", "patient's id", "Case No.", "Study", "exam_id", "slide_id",
        "patient_id_2",
        "case_submitter_id", "Patient Pseudo ID", "Subjects", "record_id", "study_accession",
    ],
)  # fmt: skip
def test_a_column_of_ids_keeps_its_images_in_one_split(grouped, heading):
    dataset = grouped({heading: PATIENTS})
    assert_grouped_as(dataset, PATIENTS)
    assert (len(dataset.grouped_by), dataset.subgroups) == (1, ())
    assert f"Grouped by {dataset.grouped_by[0]}: 10 groups of up to 4 images." in dataset.notes


@pytest.mark.parametrize(
    "heading",
    [
        "Patient Age", "lesion_type", "study_date", "num_lesions", "dept_id", "showcase_id",
        "Patient Gender", "lesion_count", "rad_id", "age_group", "StudyDescription", "lesion_type_id",
        "inpatient", "patient_notes",
    ],
)  # fmt: skip
def test_a_column_that_describes_a_patient_is_a_subgroup(grouped, heading):
    dataset = grouped({heading: [n // 4 for n in ROWS]})
    assert (dataset.grouped_by, len(dataset.subgroups), dataset.table["group"].nunique()) == ((), 1, 40)


@pytest.mark.parametrize(
    "columns",
    [{"case": ["yes", "no", "no", "no"] * 10}, {"lesion": ["nevus", "wart"] * 20}, {"study_id": "X"}],
)
def test_values_that_are_no_ids_make_no_groups(grouped, columns):
    dataset = grouped(columns)
    assert (dataset.grouped_by, dataset.subgroups) == ((), tuple(columns))
    assert any("makes no groups" in note for note in dataset.notes)


def test_class_folders_that_are_named_like_patients_make_no_groups(grouped):
    assert grouped({"image": [f"patient_{('ill', 'well')[n % 2]}/{n}.png" for n in ROWS]}).grouped_by == ()


def test_an_id_that_lost_its_leading_zeros_is_the_same_patient(grouped):
    assert_grouped_as(grouped({"patient_id": [f"{n // 4:0{1 + n % 2}}" for n in ROWS]}), PATIENTS)


def test_a_blank_joins_nothing(grouped):
    assert_grouped_as(grouped({"patient_id": "", "lesion_id": PATIENTS}), PATIENTS)
    some = [str(20 + n // 4) if n < 20 else "" for n in ROWS]  # Named like the images that have none
    assert_grouped_as(grouped({"case_id": some}), [n // 4 if n < 20 else n for n in ROWS])


def test_a_group_column_does_not_hide_the_patients(grouped):
    columns = {"group": [f"site {n % 10}" for n in ROWS], "patient_id": PATIENTS}
    assert grouped(columns, trains=False).table["group"].nunique() == 1
    with pytest.raises(Refusal, match="split is empty"):
        grouped(columns)
    assert_grouped_as(grouped(columns, not_groups=["group"]), PATIENTS)


@pytest.mark.parametrize("seed", range(5))
def test_groups_are_the_connected_components(grouped, seed):
    random = np.random.default_rng(seed)
    columns = {
        name: np.where(random.random(40) < 0.5, "", random.integers(0, 25, 40).astype(str))
        for name in ("patient_id", "case_id", "lesion_id")
    }
    graph = networkx.empty_graph(ROWS)
    graph.add_edges_from((n, (name, ids[n])) for name, ids in columns.items() for n in ROWS if ids[n])
    expected = {frozenset(part & set(ROWS)) for part in networkx.connected_components(graph)}
    assert partition(grouped(columns, trains=False).table["group"]) == expected


@pytest.mark.parametrize("heading", ["lesion_id", "study", "Case No"])
def test_numbers_that_start_again_for_each_patient_join_no_patients(grouped, heading):
    assert_grouped_as(grouped({"patient": PATIENTS, heading: [1, 1, 2, 3] * 10}), PATIENTS)


@pytest.mark.parametrize(
    "columns",
    [{"study": ["north"] * 20 + ["south"] * 20}, {"patient": PATIENTS, "study_id": [n // 12 for n in ROWS]}],
)
def test_a_column_that_may_hold_ids_or_trials_needs_a_key(grouped, columns):
    name = list(columns)[-1]
    with pytest.raises(OptionError, match=f"group: {name}.*not_groups"):
        grouped(columns)
    assert grouped(columns, not_groups=[name]).subgroups == (name,)
    assert_grouped_as(grouped(columns, columns={"group": name}, trains=False), columns[name])


@pytest.mark.parametrize(
    "path",
    [
        "set/train/patient{patient:05}/study{image}/view1_frontal.jpg",
        "sub-{patient:02}/ses-{image}/anat/sub-{patient:02}_T1w.png",
        "bimcv/sub-S0{patient}_ses-E{image}_cr.png",
        "person{patient}_bacteria_{image}.jpeg",
        "Case {patient}/lesion {image}.png",
        "files/p10/p1000{patient}/s{patient}{image}/x.jpg",
        "patients/ab{patient}/{image}.png",
        "Patient_ID_{patient}-{image}.png",
        "P{patient}/{image}.png",
        "img{image}ofPatient{patient}.png",
        "patient_2020_{patient}/{image}.png",
        "case-AB-{patient}/{image}.png",
        "TCGA-A1-000{patient}-01Z_{image}.png",
        "ab{patient}/study{image}/view.png",
        "/archive/patient7/case{patient}_{image}.png",
    ],
)
def test_a_patient_that_only_the_paths_name(grouped, path):
    files = {"image": [path.format(patient=n // 4, image=n % 4) for n in ROWS]}
    dataset = grouped(files)
    assert_grouped_as(dataset, PATIENTS)
    assert dataset.grouped_by[0].endswith("in the paths")
    assert grouped(files, not_groups=["paths"]).grouped_by == ()


@pytest.mark.parametrize("path", ["study1/{n}.png", "path{m}/{n}.png", "lesion_{n}.png", "crop{m}/{n}.png"])
def test_paths_that_name_no_patient_make_no_groups(grouped, path):
    assert grouped({"image": [path.format(n=n, m=n % 5) for n in ROWS]}).grouped_by == ()


def test_class_folders_keep_a_patient_together(load, pictures, tmp_path):
    pictures(*(f"{'ab'[n % 2]}/sub-{n // 4:02}_{n}.png" for n in ROWS))
    dataset = load("folder", tmp_path, trains=True)
    assert_grouped_as(dataset, dataset.table["image"].str[:6])


def test_a_given_split_that_divides_a_case_is_refused(grouped):
    with pytest.raises(Refusal, match='"p7" is in both test and train'):
        grouped({"case_id": PATIENTS, "split": ["train"] * 30 + ["test"] * 10})


def test_a_further_column_changes_the_split_only_where_it_shows_a_leak(grouped):
    alone = grouped({}).table["split"]
    assert grouped({"case_id": [f"c{n}" for n in ROWS]}).table["split"].equals(alone)
    within_splits = alone + (alone.groupby(alone).cumcount() // 2).astype(str)
    assert grouped({"case_id": within_splits}).table["split"].equals(alone)
    by_patient = grouped({"patient_id": PATIENTS}).table["split"]
    assert (
        grouped({"patient_id": PATIENTS, "lesion_id": [n // 2 for n in ROWS]})
        .table["split"]
        .equals(by_patient)
    )
