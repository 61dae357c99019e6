import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netgraph import NetgraphError, core, schema, workspace
from netgraph.schema import List, ListWithEvicted, Map, Metadata, Scalar, Struct


def example():
    return Struct(
        ("dense", (np.float32, (2,))),
        ("user:id", np.int64),
        ("scores", Map(np.int32, np.float32)),
        ("seen", ListWithEvicted(np.int64)),
    )


def test_field_names_are_paths():
    assert example().field_names() == [
        "dense",
        "user:id",
        "scores:lengths",
        "scores:values:keys",
        "scores:values:values",
        "seen:lengths",
        "seen:values",
        "seen:_evicted_values",
    ]
    assert schema.RawTuple(2).field_names() == ["field_0", "field_1"]


def test_nested_access():
    record = example()
    assert record.user.id is record["user:id"] is record[1][0]
    assert record.scores.keys is record["scores:keys"] is record.scores.value.keys
    assert record["scores:values:values"].id() == 4
    assert record.seen.slice() == slice(5, 8)
    assert record["user:id", "dense"].field_names() == ["user:id", "dense"]
    assert "user:id" in record and "user:age" not in record
    assert record.get("absent", 3) == 3
    with pytest.raises(AttributeError, match="Did you mean 'dense'"):
        _ = record.dens
    with pytest.raises(KeyError, match="no field 'user:age'"):
        record["user:age"]


def test_adding_and_subtracting_structs():
    age = Struct(("user:age", np.int32))
    assert (example() + age).user.field_names() == ["id", "age"]
    assert example() + age - age == example() == copy.deepcopy(example())
    assert "user" not in example() - Struct(("user:id", np.int64))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: example() + Struct(("dense", np.float32)), "given twice"),
        (lambda: Struct(("lengths", np.int32)), "cannot be named"),
        (lambda: Scalar(np.float32, "name"), "BlobReference"),
        (lambda: Scalar(np.float32).get(), "no blob"),
        (lambda: Scalar(np.float32, metadata=Metadata(categorical_limit=3)), "Only integers"),
        (lambda: schema.from_blob_list(example(), [np.ones(2)]), "8 fields"),
        (lambda: schema.from_blob_list(Scalar(np.int32), [np.ones(2)], True), "holds int32"),
        (lambda: schema.from_column_list(["a", "a:b"]), "start of another"),
    ],
)
def test_mistakes(make, message):
    with pytest.raises(NetgraphError, match=message):
        make()


def test_metadata_survives_cloning_and_binding():
    limited = Struct(("id", Scalar(np.int32, metadata=Metadata(categorical_limit=9))))
    assert schema.NewRecord(core.Net("net"), limited).id.metadata.categorical_limit == 9


def test_feeding_and_fetching_a_record():
    shape = Struct(("x", (np.float32, (2,))), ("ids", List(np.int64)))
    record = schema.NewRecord(core.Net("net"), shape)
    schema.FeedRecord(record, [[[1, 2]], [2], [7, 8]])
    fetched = schema.FetchRecord(record)
    assert fetched == shape
    assert (fetched.x().dtype, fetched.ids.items().tolist()) == (np.float32, [7, 8])

    other = workspace.Workspace()
    schema.FeedRecord(record, fetched, ws=other)
    assert schema.FetchRecord(record, ws=other).ids.lengths().tolist() == [2]


def test_constant_and_empty_records():
    net = core.Net("net")
    constant = schema.ConstRecord(net, schema.as_record({"a": np.int32([1, 2])}))
    empty = schema.InitEmptyRecord(net, Struct(("b", (np.int64, (3,)))))
    workspace.RunNetOnce(net)
    assert schema.FetchRecord(constant).a().tolist() == [1, 2]
    assert (workspace.FetchBlob(empty.b()).shape, workspace.FetchBlob("b").dtype) == ((0, 3), "i8")


def test_types():
    assert schema.dtype_for_core_type(core.DataType.INT64) is np.int64
    assert schema.data_type_for_dtype(np.dtype((np.float32, (2,)))) == core.DataType.FLOAT
    structured = schema.from_dtype([("a", "f4"), ("b", "i4", (2,))])
    assert structured == Struct(("a", np.float32), ("b", (np.int32, (2,))))


fields = st.recursive(
    st.sampled_from([np.float32, np.int64, (np.uint8, (2, 3))]).map(Scalar),
    lambda inner: st.one_of(
        inner.map(List),
        inner.map(ListWithEvicted),
        st.builds(Map, inner, inner),
        st.lists(inner, min_size=1, max_size=3).map(lambda parts: schema.Tuple(*parts)),
    ),
    max_leaves=6,
)


@given(fields)
def test_a_schema_survives_as_a_column_list(field):
    rebuilt = schema.from_column_list(field.field_names(), field.field_types())
    assert repr(rebuilt) == repr(field)
    assert [scalar.id() for scalar in rebuilt.all_scalars()] == [*range(len(field.field_names()))]


@pytest.mark.parametrize("values", [np.array(["text"]), [[1], [2, 3]], [1 << 40]])
def test_values_that_do_not_fit_a_field_are_refused(values):
    with pytest.raises(NetgraphError, match="cannot hold"):
        Scalar(np.int32, values)


def test_a_row_of_one_number_keeps_its_axis():
    assert Scalar((np.int32, 1)).field_type().shape == (1,)
