import dataclasses
import subprocess
import sys

from netgraph.ir.deferred import AutoDataclass


def test_a_deferred_dataclass_is_made_when_it_is_built_or_asked_for_its_fields():
    class Base(AutoDataclass):
        __module__ = "netgraph.ops.sample"
        axis: int = 1

    class Built(Base):
        __module__ = Base.__module__
        scale: float = 2.0

    class Asked(Base):
        __module__ = Base.__module__
        name: str

    assert "__init__" not in {*vars(Base), *vars(Built), *vars(Asked)}
    assert vars(dataclasses.replace(Built(scale=3.0), axis=0)) == {"axis": 0, "scale": 3.0}
    assert [field.name for field in dataclasses.fields(Asked)] == ["axis", "name"]


def test_importing_netgraph_leaves_the_slow_packages_alone():
    script = (
        "import sys, netgraph.cli.run, netgraph.monitor, netgraph.modifiers\nprint(*sys.modules)"
    )
    imported = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not imported & {"numba", "scipy", "onnx", "torch", "PIL", "charset_normalizer"}
