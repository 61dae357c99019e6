"""The parts of a MetaNetDef, by key."""

from collections.abc import Iterable
from typing import Any

from netgraph import proto
from netgraph.core._analysis import net_def_of
from netgraph.errors import NetError, suggestion


def get_comp_name(string: str, name: str) -> str:
    return f"{string}_{name}" if name else string


def _value(entries: Any, key: str) -> Any:
    values = {each.key: each.value for each in reversed(entries)}
    if key not in values:
        raise NetError(f"The predictor has no {key!r}.{suggestion(key, values)}")
    return values[key]


def GetNet(meta_net_def: proto.MetaNetDef, key: str) -> proto.NetDef:
    return _value(meta_net_def.nets, key)


def GetPlan(meta_net_def: proto.MetaNetDef, key: str) -> proto.PlanDef:
    return _value(meta_net_def.plans, key)


def GetBlobs(meta_net_def: proto.MetaNetDef, key: str) -> list[str]:
    return [name for each in meta_net_def.blobs if each.key == key for name in each.value]


def GetApplicationSpecificInfo(meta_net_def: proto.MetaNetDef, key: str) -> str:
    return _value(meta_net_def.applicationSpecificInfo, key)


def AddNet(meta_net_def: proto.MetaNetDef, net_name: str, net_def: Any) -> None:
    meta_net_def.nets.add(key=net_name, value=net_def_of(net_def))


def AddPlan(meta_net_def: proto.MetaNetDef, plan_name: str, plan_def: proto.PlanDef) -> None:
    meta_net_def.plans.add(key=plan_name, value=plan_def)


def AddBlobs(meta_net_def: proto.MetaNetDef, blob_name: str, blob_def: Iterable[Any]) -> None:
    meta_net_def.blobs.add(key=blob_name, value=list(map(str, blob_def)))
