"""Proves that the harness detects: plants faults in graphs and in torch, with snapshots off."""

from conformance.capture.warm import import_torch

if __name__ == "__main__":
    import_torch("cpu")
    from tools.graph_faults import run_graph_faults
    from tools.torch_faults import run_torch_faults

    raise SystemExit(0 if all([run_graph_faults(), run_torch_faults()]) else 1)
