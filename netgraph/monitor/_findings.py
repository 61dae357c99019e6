"""Telling causes from their consequences."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from netgraph.ir.dataflow import Write
from netgraph.modifiers._selection import holds_data
from netgraph.monitor._finding import Claim, Finding, finding_at
from netgraph.monitor._series import NetMap, Series
from netgraph.monitor._spread import Spread
from netgraph.monitor._symptoms import Symptoms, only_rearranges

_SYMPTOMS = {
    "saturated": ("saturated", "dead", "vanishing"),
    "dead": ("dead", "vanishing"),
    "vanishing": ("dead", "vanishing"),
}
_STEPS_TO_TAKE_EFFECT = 20
_MOST_LAYERS_NAMED = 5
STOPPED = "The run was stopped"

Downstream = Callable[[Write], set[Write]]


def _explains(cause: Claim, effect: Claim) -> bool:
    """Given that the effect lies downstream. Two sources of NaN never explain each other."""
    first, second = cause.finding, effect.finding
    if cause.is_foreseen or (
        second.kind == "fp16_overflow" and second.is_fault and cause.is_not_finite
    ):
        return first.kind == second.kind and first.is_fault and not effect.is_not_finite
    if effect.is_not_finite:
        return first.kind == "exploding"
    if cause.is_not_finite and first.is_fault:
        return True
    if not first.is_fault or first.kind == "fp16_overflow":
        return first.kind == second.kind and (first.is_fault or not second.is_fault)
    if first.kind not in _SYMPTOMS or not (second.is_fault or effect.is_symptom):
        return True
    return second.kind in _SYMPTOMS[first.kind]


def _blame_jumps(claims: Sequence[Claim], downstream: Downstream) -> None:
    """An input's jump is the fault if the net's first trouble starts soon after."""
    for jump in (each for each in claims if each.finding.kind == "jump"):
        reach = downstream(jump.write)
        steps = [c.finding.step for c in claims if c.finding.is_fault and c.write in reach]
        seen = [c.seen_at for c in claims if c.finding.is_fault and c.write in reach]
        if (
            steps
            and min(seen) >= jump.seen_at
            and min(steps) <= jump.seen_at + _STEPS_TO_TAKE_EFFECT
        ):
            jump.finding.kind, jump.finding.is_fault = "exploding", True


def _as_made(write: Write) -> Write:
    while only_rearranges(write):
        write = write.sources[0]
    return write


def _is_another_overflow(cause: Claim, effect: Claim, under: set[Write]) -> bool:
    """Each stretch of ops that leaves float16's range needs mending by itself."""
    both = cause.finding.kind == effect.finding.kind == "fp16_overflow" and cause.finding.is_fault
    return both and under.isdisjoint(map(_as_made, effect.write.sources))


def _dead_now(claims: Sequence[Claim], roots: Sequence[Finding]) -> list[Finding]:
    """The layers that an earlier fault has killed, which would otherwise be lost under it."""
    dead = [c for c in claims if c.finding.kind == "dead" and not c.is_symptom]
    if not (dead := [c for c in dead if not any(c.finding is root for root in roots)]):
        return []
    names = [f"{c.write.blob!r} since step {c.seen_at}" for c in dead[:_MOST_LAYERS_NAMED]]
    more = f", and {len(dead) - len(names):,} more" * (len(dead) > len(names))
    message = f"In the last sample these layers give only zeros: {', '.join(names)}{more}."
    return [finding_at(dead[0].write, "dead_now", message, dead[0].seen_at, is_fault=False)]


def findings_of(
    net: NetMap,
    series: Sequence[Series],
    fp16: bool,
    evidence: Sequence[Claim] | None = None,
) -> list[Finding]:
    """Faults in the order in which they arose, then notes. Each has its consequences under it.

    `evidence` tells of the values that are not finite, where a replay has shown more than the
    statistics can.
    """
    by_write = {s._write: s for each in series for s in (each._asides.get("before"), each) if s}
    if evidence is None:
        evidence = list(Spread(net, by_write).claims())
    claims = [c._replace(finding=_copy(c.finding)) for c in evidence]
    spoiled = {
        (each.op_index, each.blob): each.step
        for claim in reversed(claims)
        for each in (claim.finding, *(() if claim.is_foreseen else claim.finding.consequences))
        if each.is_fault
    }
    claims += [
        claim
        for claim in Symptoms(net, by_write, fp16).claims()
        if claim.seen_at < spoiled.get((claim.write.op_index, claim.write.blob), claim.seen_at + 1)
    ]
    downstream = functools.cache(net.downstream)
    _blame_jumps(claims, downstream)
    claims.sort(key=lambda c: (not c.finding.is_fault, c.seen_at, net.order[c.write]))
    roots: list[tuple[Claim, set[Write]]] = []
    for claim in claims:
        for root, under in roots:
            follows = _explains(root, claim) and claim.write in downstream(root.write)
            if follows and not _is_another_overflow(root, claim, under):
                under.add(_as_made(claim.write))
                _put_under(root, claim)
                break
        else:
            if not claim.is_symptom:
                roots.append((claim, {_as_made(claim.write)}))
    found = [root.finding for root, _ in roots]
    faults = sum(each.is_fault for each in found)
    return found[:faults] + _dead_now(claims, found) + found[faults:]


def _copy(finding: Finding) -> Finding:
    return dataclasses.replace(finding, consequences=list(finding.consequences))


def _put_under(root: Claim, claim: Claim) -> None:
    cause, effect = root.finding, claim.finding
    if claim.is_not_finite and not any(each.kind in ("nan", "inf") for each in cause.consequences):
        cause.message += (
            f" It leads to {effect.kind} at op {effect.op_index} on step {effect.step}."
        )
        cause.message += " The run was stopped there." * effect.message.startswith(STOPPED)
    effect.is_fault = cause.is_fault and (effect.is_fault or claim.is_symptom)
    cause.consequences += [effect, *effect.consequences]
    effect.consequences = []


def verdict(net: NetMap, series: Sequence[Series]) -> str:
    """What can be said when no fault was found."""
    if not series:
        return "Nothing was sampled, so nothing is known"
    sampled = {each._write for each in series}
    weights = {write.blob for write in sampled if net.roles[write] == "weight"}
    values = [w for w in net.writes if holds_data(w) and not (w._is_nested or w._is_joined)]
    unseen = [w for w in values if w not in sampled and (w.op is not None or w.blob not in weights)]
    if not unseen:
        return "No faults"
    return (
        f"Nothing wrong in what was watched, but {len(unseen):,} of {len(values):,} values were not"
    )
