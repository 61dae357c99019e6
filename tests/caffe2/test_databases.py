import io
import os
import threading
from pathlib import Path

import lmdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from netgraph import FileError, RunError, checkpoint, core, proto, utils, workspace
from netgraph.io import databases

both_types = pytest.mark.parametrize("db_type", ["minidb", "lmdb"])


def record(*arrays):
    tensors = map(utils.NumpyArrayToCaffe2Tensor, arrays)
    return proto.TensorProtos(protos=tensors).SerializeToString()


def write(db_type, values, path="db"):
    database = core.C.create_db(db_type, path, core.C.Mode.new)
    transaction = database.new_transaction()
    for index, value in enumerate(values):
        transaction.put(f"key{index:02}", value)
    database.close()


def run(op_type, inputs=(), outputs=(), **args):
    workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **args))
    return workspace.FetchBlobs(outputs)


def batch(size):
    return run("TensorProtosDBInput", "reader", ["x"], batch_size=size)[0].tolist()


def numbers(db_type, count, **args):
    write(db_type, [record(np.int32(n)) for n in range(count)])
    run("CreateDB", [], ["reader"], db="db", db_type=db_type, **args)


@both_types
@given(st.integers(3, 9), st.integers(1, 3), st.lists(st.integers(1, 12), max_size=5))
def test_batches_go_round_a_shard_and_reading_ahead_skips_nothing(db_type, count, shards, sizes):
    numbers(db_type, count, num_shards=shards, shard_id=shards - 1)
    read = [n for size in sizes for n in batch(size)]
    assert read == np.resize(np.arange(shards - 1, count, shards), sum(sizes)).tolist()


def test_lmdb_is_read_in_parts_even_while_the_script_holds_it_open(monkeypatch):
    monkeypatch.setattr(databases, "_BYTES_PER_VISIT", 20)
    numbers("lmdb", 9)
    with lmdb.open("db"):
        assert batch(11) == [*range(9), 0, 1]
        workspace.FetchBlob("reader").target._worker.join()


@both_types
def test_a_saved_reader_goes_on_from_its_place(db_type):
    numbers(db_type, 7)
    batch(3)
    checkpoint.save("all.safetensors")
    batch(2)
    run("Save", ["reader", "x"], db="saved", db_type=db_type)
    workspace.ResetWorkspace()
    assert run("Load", [], ["x", "reader"], db="saved", db_type=db_type)[0].tolist() == [3, 4]
    assert batch(3) == [5, 6, 0]
    checkpoint.load("all.safetensors")
    assert batch(1) == [3]


@both_types
@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (b"\xff\xff", "is damaged, or is not"),
        (record(np.int32([1, 2])), r"holds int32\[2\], where"),
        (record(np.int32(1), np.int32(2)), "holds 2 tensors, not 1"),
        (record(np.int32([1, 2])).replace(b"\x08\x02", b"\x08\x03"), "is damaged: a tensor has 2"),
    ],
)
def test_a_damaged_record_is_named_when_its_batch_is_due(db_type, bad, problem):
    write(db_type, [*[record(np.int32(5))] * 3, bad])
    run("CreateDB", [], ["reader"], db="db", db_type=db_type)
    assert batch(2) == [5, 5]
    with pytest.raises(FileError, match=f"the record 'key03' {problem}"):
        batch(2)


@pytest.mark.parametrize(("db_type", "file"), [("minidb", "db"), ("lmdb", "db/data.mdb")])
def test_a_truncated_database_is_an_error(db_type, file):
    write(db_type, [record(np.zeros(3000, np.float32))] * 4)
    os.truncate(file, os.path.getsize(file) - 9000)
    with pytest.raises(FileError, match="truncated"):
        run("CreateDB", [], ["reader"], db="db", db_type=db_type)
        batch(4)


def test_the_wrong_type_of_database_is_named():
    write("lmdb", [b""])
    with pytest.raises(FileError, match="Give db_type='lmdb'"):
        run("CreateDB", [], ["reader"], db="db", db_type="minidb")
    with pytest.raises(FileError, match="as an LMDB"):
        Path("text").write_bytes(b"text" * 9000)
        run("CreateDB", [], ["reader"], db="text", db_type="lmdb")


def test_the_root_folder_takes_relative_paths_and_outlasts_a_reset():
    workspace.ResetWorkspace("made/root")
    workspace.ResetWorkspace()
    workspace.FeedBlob("x", np.ones(2))
    run("Save", ["x"], db="inside", db_type="minidb")
    run("Save", ["x"], db="beside", db_type="minidb", absolute_path=1)
    assert (os.listdir("made/root"), sorted(os.listdir())) == (["inside"], ["beside", "made"])


@pytest.mark.parametrize("form", ["file", "bytes", "datum"])
def test_images_are_cropped_normalized_and_in_bgr(form):
    rgb = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype=np.uint8)
    bgr, file, value = rgb[..., ::-1], io.BytesIO(), proto.TensorProtos()
    Image.fromarray(rgb).save(file, "PNG")
    if form == "file":
        value.protos.add(data_type=proto.TensorProto.STRING, string_data=[file.getvalue()])
    else:
        value.protos.add(data_type=proto.TensorProto.BYTE, dims=bgr.shape, byte_data=bgr.tobytes())
    value.protos.add(data_type=proto.TensorProto.INT32, int32_data=[7])
    if form == "datum":
        planes = bgr.transpose(2, 0, 1).tobytes()
        value = proto.CaffeDatum(channels=3, height=4, width=6, data=planes, label=7)
    write("minidb", [value.SerializeToString()])
    run("CreateDB", [], ["reader"], db="db", db_type="minidb")

    def images(**args):
        args |= {"batch_size": 40, "use_caffe_datum": form == "datum"}
        return run("ImageInput", "reader", ["images", "labels"], **args)

    x, labels = images(scale=4, crop=2, is_test=1, mean_per_channel=[1.0, 2.0, 3.0], std=2.0)
    assert labels.tolist() == [7] * 40
    np.testing.assert_array_equal(x[-1], (bgr[1:3, 2:4] - np.float32([1, 2, 3])) / 2, strict=True)
    drawn = {each.astype(np.uint8).tobytes() for each in images(minsize=4, crop=4, mirror=1)[0]}
    assert drawn == {bgr[:, at : at + 4][:, ::way].tobytes() for at in range(3) for way in (1, -1)}
    halved = bgr.reshape(2, 2, 3, 2, 3).mean((1, 3))[:, :2]
    np.testing.assert_allclose(images(scale=2, crop=2, is_test=1)[0][0], halved, atol=1)


def test_a_queue_carries_blobs_between_threads_until_it_is_closed():
    run("CreateBlobsQueue", [], ["queue"], capacity=2)
    with pytest.raises(RunError, match="still empty"):
        run("DequeueBlobs", "queue", ["y"], timeout_secs=0.01)

    def produce():
        for n in range(5):
            workspace.FeedBlob("x", np.int32([n]))
            run("EnqueueBlobs", ["queue", "x"], ["x"])
        run("CloseBlobsQueue", "queue")

    threading.Thread(target=produce).start()
    taken = [run("SafeDequeueBlobs", "queue", ["y", "closed"], num_records=3) for _ in range(3)]
    assert [y.tolist() for y, _ in taken[:2]] == [[0, 1, 2], [3, 4]]
    assert [bool(closed) for _, closed in taken] == [False, False, True]
