"""One iteration of a While, in a form that can be run again and differentiated."""

from netgraph.errors import GradientError
from netgraph.ir.arguments import make_argument
from netgraph.ir.registry import parse_quietly
from netgraph.proto import OperatorDef


class Iteration:
    """The loop's ops with every write under a private name, so that none is overwritten."""

    def __init__(self, loop: OperatorDef, prefix: str) -> None:
        nets = {arg.name: list(arg.n.op) for arg in loop.arg}
        self.test_writes = {name for op in nets.get("cond_net", ()) for name in op.output}
        body = [op for op in (*nets.get("cond_net", ()), *nets["loop_net"]) if op.output]
        written = {name for op in body for name in op.output}
        self.ops: list[OperatorDef] = []
        self.carried: dict[str, str] = {}
        """The private name of each value that comes from the iteration before."""
        self.results: dict[str, str] = {}
        """The private name of each blob's last value."""
        for position, original in enumerate(body):
            if not parse_quietly(original).is_repeatable:
                raise GradientError(
                    f"its gradient runs the loop again, which {original.type} does not allow"
                )
            op = OperatorDef()
            op.CopyFrom(original)
            for name in written.intersection(op.input) - self.results.keys():
                self.carried[name] = f"{prefix}/before/{name}"
            op.input[:] = [
                self.results.get(name) or self.carried.get(name, name) for name in op.input
            ]
            self.results.update((name, f"{prefix}/op{position}/{name}") for name in op.output)
            op.output[:] = [self.results[name] for name in op.output]
            self.ops.append(op)
        self.carried = dict(sorted(self.carried.items()))

    def record_in(self, loop: OperatorDef, history: str) -> None:
        """Have the forward loop keep what each iteration starts from."""
        args = {"history": history, "carried": list(self.carried)}
        kept = [arg for arg in loop.arg if arg.name not in args]
        kept += [make_argument(name, value) for name, value in args.items()]
        replacement = OperatorDef(arg=kept)
        del loop.arg[:]
        loop.arg.extend(replacement.arg)
