"""Plant the faults in graphs, results and torch, with known defects on. Fail if too few show."""

from concurrent.futures import ProcessPoolExecutor

from conformance.run.warm import import_torch

if __name__ == "__main__":
    import_torch("cpu")
    from tools.faults.graph_faults import run_graph_faults, run_on_shipped_cases
    from tools.faults.key_faults import run_key_faults
    from tools.faults.narrowness import run_narrowness
    from tools.faults.result_faults import run_result_faults
    from tools.faults.torch_faults import run_torch_faults

    parts = (
        run_graph_faults,
        run_narrowness,
        run_key_faults,
        run_torch_faults,
        run_on_shipped_cases,
        run_result_faults,
    )
    with ProcessPoolExecutor(2) as pool:
        caught = [future.result() for future in [pool.submit(part) for part in parts]]
    raise SystemExit(0 if all(caught) else 1)
