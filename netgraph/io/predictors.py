"""Exported predictors: a database that holds a net beside its weights."""

from typing import Any

from google.protobuf.message import DecodeError

from netgraph.errors import FileError
from netgraph.io.atomic import PathLike
from netgraph.io.content import Source
from netgraph.io.minidb import read_minidb
from netgraph.proto import MetaNetDef, NetDef


class Keys:
    META_NET_DEF = "!!META_NET_DEF"
    PREDICTOR_DBREADER = "!!PREDICTOR_DBREADER"
    PARAMETERS_BLOB_TYPE = "PARAMETERS_BLOB_TYPE"
    INPUTS_BLOB_TYPE = "INPUTS_BLOB_TYPE"
    OUTPUTS_BLOB_TYPE = "OUTPUTS_BLOB_TYPE"
    GLOBAL_INIT_NET_TYPE = "GLOBAL_INIT_NET_TYPE"
    PREDICT_INIT_NET_TYPE = "PREDICT_INIT_NET_TYPE"
    PREDICT_NET_TYPE = "PREDICT_NET_TYPE"
    SINGLE_PREDICTOR = "SINGLE_PREDICTOR"


def parsed_description(path: PathLike, stored: Any) -> MetaNetDef:
    """From the blob that a file has under `Keys.META_NET_DEF`, or None."""
    if stored is None:
        raise FileError(
            f"{path} is not a net. It is a checkpoint, with weights alone: give it as the "
            "weights (--init) of a net, or write it with predictor_exporter."
        )
    try:
        return MetaNetDef.FromString(stored)
    except (DecodeError, TypeError):
        raise FileError(f"{path} is damaged: the net in it cannot be parsed.") from None


def _part(entries: Any, key: str) -> Any:
    """A predictor that has a name adds it to its keys."""
    return next((each.value for each in entries if str(each.key).startswith(key)), None)


def read_predictor(source: Source) -> tuple[NetDef, dict[str, Any]]:
    """The net, and its weights."""
    blobs = read_minidb(source, lambda names: names if Keys.META_NET_DEF in names else [])
    described = parsed_description(source.path, blobs.pop(Keys.META_NET_DEF, None))
    net = _part(described.nets, Keys.PREDICT_NET_TYPE)
    if net is None:
        raise source.error("describes a predictor, but holds no net for it")
    # The ops that only make inputs and outputs exist would hide a missing input.
    kinds = Keys.INPUTS_BLOB_TYPE, Keys.OUTPUTS_BLOB_TYPE
    stand_ins = {name for kind in kinds for name in _part(described.blobs, kind) or ()}
    setup = _part(described.nets, Keys.PREDICT_INIT_NET_TYPE) or NetDef()
    whole = NetDef(op=[op for op in setup.op if stand_ins.isdisjoint(op.output)])
    whole.MergeFrom(net)
    return whole, blobs
