import pytest
from llvmlite import binding, ir
from numba.core import cgutils

from netgraph.kernels import loader, loops, target

I64 = ir.IntType(64)


def calls_after_optimising(loop):
    """Of a function that a loop calls once, as compiled for an AMD processor."""
    module = ir.Module()
    module.triple = target.TRIPLE
    function = ir.Function(module, ir.FunctionType(I64, [I64]), "repeat")
    b = ir.IRBuilder(function.append_basic_block())
    total = cgutils.alloca_once_value(b, I64(1))
    with loop(b, function.args[0]):
        b.store(b.bswap(b.add(b.load(total), I64(3))), total)
    b.ret(b.load(total))

    loader.target_machine()
    machine = binding.Target.from_triple(target.TRIPLE).create_target_machine(cpu="znver3")
    passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    parsed = binding.parse_assembly(str(module))
    passes.getModulePassManager().run(parsed, passes)
    return str(parsed).count("call i64 @llvm.bswap")


@pytest.mark.skipif(not target.IS_X86, reason="compiles for x86")
@pytest.mark.skipif(not hasattr(binding, "create_pass_builder"), reason="needs a newer llvmlite")
def test_our_loops_are_not_unrolled():
    assert calls_after_optimising(cgutils.for_range) > 1
    assert calls_after_optimising(loops.loop) == 1
