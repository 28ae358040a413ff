"""Proves that the harness detects: plants faults in graphs and in torch, with known defects on."""

from conformance.execution.warm import import_torch

if __name__ == "__main__":
    import_torch("cpu")
    from tools.graph_faults import run_graph_faults, run_on_shipped_cases
    from tools.narrowness import run_narrowness
    from tools.torch_faults import run_torch_faults

    caught = [run_graph_faults(), run_on_shipped_cases(), run_torch_faults(), run_narrowness()]
    raise SystemExit(0 if all(caught) else 1)
