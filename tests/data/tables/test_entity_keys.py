import numpy as np
import pandas as pd
import pytest

from evometric import TableEncoder, TableModel
from evometric.data.tables.read_options import ReadOptions
from evometric.data.tables.table import read_table


def make_visits(rng, n_patients=60, n_visits=5):
    """The outcome is random for each patient, so only a patient's other rows can predict it."""
    patient_ids = np.repeat(np.arange(n_patients), n_visits)
    return pd.DataFrame(
        {
            "key": patient_ids + 1,
            "age": rng.uniform(20, 80, n_patients)[patient_ids],
            "height": rng.normal(170, 9, n_patients)[patient_ids]
            + rng.normal(0, 0.1, len(patient_ids)),
            "pulse": rng.normal(70, 9, len(patient_ids)),
            "outcome": rng.permutation(np.resize(["no", "yes"], n_patients))[patient_ids],
        }
    )


@pytest.fixture
def read_frame(tmp_path):
    def read(frame, **options):
        frame.to_csv(tmp_path / "table.csv", index=False)
        return read_table(tmp_path / "table.csv", ReadOptions(target="outcome", **options))

    return read


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column 'key'")
def test_error_estimate_is_grouped_by_detected_key(rng):
    model = TableModel().fit(make_visits(rng), "outcome")
    assert (model.group_name_, model.helped_) == ("key", False)
    assert "key" not in set(model.importance_["column"])
    assert model.assessment_.loc["committee", "error"] > 0.3


@pytest.mark.parametrize(
    "encode_key",
    [
        lambda key: key,
        lambda key: key * 7919 % 100_003 + 500_000,
        lambda key: "p" + key.astype(str),
    ],
)
def test_key_is_detected_in_shuffled_rows(encode_key, read_frame, rng):
    frame = make_visits(rng).sample(frac=1, random_state=0)
    table = read_frame(frame.assign(key=encode_key(frame["key"])))
    assert (table.group_name, list(table.ids)) == ("key", ["key"])
    assert list(table.features) == ["age", "height", "pulse"]


@pytest.mark.parametrize("name", ["patient_id", "key"])
def test_entity_key_has_priority_over_crossed_visit_counter(name, read_frame, rng):
    frame = make_visits(rng).rename(columns={"key": name})
    assert read_frame(frame.assign(visit_id=np.arange(300) % 5)).group_name == name


def test_coarsest_nested_key_defines_groups(read_frame, rng):
    frame = make_visits(rng, 90)
    household_ids = (frame["key"] - 1) // 3
    frame["unit"] = household_ids
    frame[["rent", "area"]] = rng.normal(size=(30, 2))[household_ids]
    table = read_frame(frame)
    assert (table.group_name, list(table.ids)) == ("unit", ["key", "unit"])


def test_identifying_measurement_defines_groups_and_stays_a_feature(read_frame, rng):
    frame = make_visits(rng)
    frame["days"] = rng.choice(5000, 60, replace=False)[frame.pop("key") - 1]
    table = read_frame(frame)
    assert table.group_name == "days"
    assert "days" in table.features


def test_declared_feature_is_not_a_key(read_frame, rng):
    table = read_frame(make_visits(rng), feature="key")
    assert table.group_name is None
    assert "key" in table.features


def test_quantities_hierarchies_and_duplicate_rows_are_not_keys(read_frame, rng):
    item_counts, city_ids = rng.integers(60, size=(2, 400))
    frame = pd.DataFrame(
        {
            "count": item_counts,
            "price": 1.5 * item_counts,
            "tax": 0.3 * item_counts,
            "city": [f"city {i}" for i in city_ids],
            "state": [f"state {i % 12}" for i in city_ids],
            "region": [f"region {i % 4}" for i in city_ids],
            "weight": rng.integers(9000, size=400),
            "outcome": rng.normal(size=400),
        }
    )
    assert read_frame(frame).group_name is None
    assert read_frame(pd.concat([frame, frame])).group_name is None


def test_encoder_warns_of_detected_key(rng):
    with pytest.warns(UserWarning, match="Column 'key' .* feature='key'"):
        TableEncoder().fit(make_visits(rng), "outcome")
