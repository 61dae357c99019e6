"""Train a small LeNet from an LMDB, checkpoint it, export a predictor and load that again.

It has Caffe2's own imports, so run it with: netgraph script lenet_from_lmdb.py FOLDER
"""

import os
import sys

import lmdb
import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, optimizer, workspace
from caffe2.python.predictor import predictor_exporter

SIDE, CLASSES, STEPS = 12, 4, 60


def drawings(count, seed):
    """Noisy pictures of a bar: across, down, or along either diagonal."""
    random = np.random.RandomState(seed)
    labels = random.randint(CLASSES, size=count)
    pictures = random.randint(80, size=(count, 1, SIDE, SIDE)).astype(np.uint8)
    along = np.arange(2, SIDE - 2)
    for picture, label in zip(pictures, labels):  # noqa: B905
        place = random.randint(2, SIDE - 2)
        rows, columns = [(place, along), (along, place), (along, along), (along, along[::-1])][
            label
        ]
        picture[0, rows, columns] = 255
    return pictures, labels


def write_database(path, pictures, labels):
    with lmdb.open(path) as database, database.begin(write=True) as transaction:
        for index, picture in enumerate(pictures):
            record = caffe2_pb2.TensorProtos()
            kinds = caffe2_pb2.TensorProto
            record.protos.add(dims=picture.shape, data_type=kinds.BYTE, byte_data=picture.tobytes())
            record.protos.add(data_type=kinds.INT32, int32_data=[labels[index]])
            transaction.put(b"%08d" % index, record.SerializeToString())


def add_lenet(model, data):
    features = brew.conv(model, data, "conv", dim_in=1, dim_out=8, kernel=5)
    features = brew.max_pool(model, features, "pool", kernel=2, stride=2)
    scores = brew.fc(model, brew.relu(model, features, "relu"), "scores", 8 * 4 * 4, CLASSES)
    return brew.softmax(model, scores, "softmax")


core.GlobalInit(["caffe2", "--caffe2_log_level=0"])
root = os.path.abspath(sys.argv[1])
workspace.ResetWorkspace(root)
database = os.path.join(root, "train-lmdb")
write_database(database, *drawings(500, seed=0))

train = model_helper.ModelHelper("train", arg_scope={"order": "NCHW"})
pixels, label = brew.db_input(
    train, ["pixels", "label"], batch_size=32, db=database, db_type="lmdb"
)
data = train.Scale(train.Cast(pixels, "data", to=core.DataType.FLOAT), "data", scale=1 / 256)
softmax = add_lenet(train, train.StopGradient(data, data))
loss = train.AveragedLoss(train.LabelCrossEntropy([softmax, label], "entropy"), "loss")
train.AddGradientOperators([loss])
optimizer.build_sgd(train, 0.1, momentum=0.9, policy="step", stepsize=1, gamma=0.999)
saved = [brew.iter(train, "step"), *train.params]
train.Checkpoint(saved, [], db="checkpoint_%05d.lmdb", db_type="lmdb", every=STEPS // 2)

workspace.RunNetOnce(train.param_init_net)
workspace.CreateNet(train.net)
for step in range(STEPS):
    workspace.RunNet(train.net)
    if step % 20 == 0:
        print(f"step {step} loss {workspace.FetchBlob('loss'):.4f}")

workspace.ResetWorkspace()
last = f"checkpoint_{STEPS:05d}.lmdb"
workspace.RunOperatorOnce(core.CreateOperator("Load", [], [], db=last, db_type="lmdb", load_all=1))
deploy = model_helper.ModelHelper("deploy", init_params=False)
add_lenet(deploy, "data")
exported = os.path.join(root, "lenet.minidb")
description = predictor_exporter.PredictorExportMeta(
    deploy.net.Proto(), parameters=deploy.params, inputs=["data"], outputs=["softmax"]
)
predictor_exporter.save_to_db("minidb", exported, description)

workspace.ResetWorkspace()
predictor = predictor_exporter.prepare_prediction_net(exported, "minidb")
pictures, labels = drawings(200, seed=1)
workspace.FeedBlob("data", pictures.astype(np.float32) / 256)
workspace.RunNetOnce(predictor)
print(f"accuracy {np.mean(workspace.FetchBlob('softmax').argmax(1) == labels):.3f}")
