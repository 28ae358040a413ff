"""Real toolchains, damaged. Undamaged, they are the cases in cases/toolchains."""

import pytest
import torch
from support import REPOSITORY
from toolchain import blamed, exported, node_of, run_flow
from watching import in_own_process

from conformance import Stage, audit, watch
from conformance.run.loading import load_case


def quantized(program, args):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    config = x86.get_default_x86_inductor_quantization_config()
    prepared = prepare_pt2e(program.module(), x86.X86InductorQuantizer().set_global(config))
    prepared(*args)
    return convert_pt2e(prepared)


@pytest.mark.parametrize("damaged", [None, "sin", "dequantize_per_tensor"])
def test_quantized_nodes_are_tied_though_their_numbers_are_others(damaged):
    pytest.importorskip("torchao")

    def lower(model, args):
        module = quantized(exported(model, args), args)
        if damaged:
            node_of(module, damaged).meta["stack_trace"] = node_of(module, "cos").stack_trace
        yield Stage("quantized", module, exact=False)

    cell = run_flow(lower)
    assert blamed(cell) == ({("quantized", "stack_trace", "lower")} if damaged else set())
    assert not cell.coverage[0].unjudged


def test_a_watch_of_quantization_shows_what_its_flow_shows():
    pytest.importorskip("torchao")
    in_own_process(_compare_watch_with_flow)()


def _compare_watch_with_flow():
    def list_defects(result):
        return {finding.known or finding.cause for finding in (*result.new, *result.known)}

    case = load_case(REPOSITORY / "cases/toolchains/pt2e_qat.py", "cpu")
    audited = audit(case.model(), case.inputs(), flows=case.flows, check=False)
    with watch(check=False) as watched:
        *_, (_, quantized) = case.flows[0](case.model(), case.inputs())
        quantized(*case.inputs())
    assert list_defects(watched) == list_defects(audited) and None not in list_defects(watched)


@pytest.mark.parametrize(
    ("key", "check"), [("stack_trace", "stack_trace"), ("name_scopes", "module_stack")]
)
def test_an_onnx_node_with_its_neighbours_props(key, check):
    pytest.importorskip("onnxscript")

    def lower(model, args):
        program = torch.onnx.export(model, args, verbose=False)
        yield "translated", program
        first, second = (each for each in program.model.graph if each.op_type == "Gemm")
        prop = f"pkg.torch.onnx.{key}"
        first.metadata_props[prop] = second.metadata_props[prop]
        yield "damaged", program

    assert blamed(run_flow(lower)) == {("damaged", check, "lower")}


def edge(model, args):
    from executorch.exir import to_edge

    return to_edge(exported(model, args))


def delegated(manager):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

    return manager.to_backend(XnnpackPartitioner())


def swapped_handles(model, args):
    manager = edge(model, args)
    yield "edge", manager
    left, right = (node_of(manager.exported_program(), f"aten_{op}") for op in ("sin", "cos"))
    left.meta["debug_handle"] = right.meta["debug_handle"]
    yield "damaged", manager


def shifted_instructions(model, args):
    manager = edge(model, args)
    yield "edge", manager
    emitted = manager.to_executorch()
    handles = emitted.debug_handle_map["forward"]
    handles[0] = handles[max(handles)]
    yield "damaged", emitted


def foreign_delegate_map(model, args):
    manager = delegated(edge(model, args))
    yield "delegated", manager
    emitted = manager.to_executorch()
    emitted.delegate_map["forward"][0]["delegate_map"] = {0: (1000,)}
    yield "damaged", emitted


@pytest.mark.parametrize("flow", [swapped_handles, shifted_instructions, foreign_delegate_map])
def test_executorch_handles_that_lead_elsewhere(flow):
    pytest.importorskip("executorch")
    assert {found[:2] for found in blamed(run_flow(flow))} == {("damaged", "debug_handles")}
