"""A simulated GPU: a test double under which a CUDA build of torch runs with no GPU and no driver.

Everything in torch above the kernels is real: CUDA dispatch, the caching allocator, streams,
Inductor's GPU passes, Triton's compiler and CUDA graph trees. What lies below is replaced:

    runtime.cpp       the CUDA runtime: one sm_90 whose memory is the host's, and CUDA graphs
                      and the little of the driver that a package of AOTInductor calls
    kernels.cpp       runs an ATen op's CPU kernel on that memory
    ops.py            decides, for each op that has a CUDA kernel, what runs in its place
    cuda_ops.py       the ops that the CPU lacks, or does in another way, made from other ops
    triton_driver.py  takes the kernels that Triton has compiled for sm_90, and launches them
    interpreter.py    runs such a kernel's source on Triton's interpreter
    include/          the one header of the CUDA toolkit that such a package needs and pip lacks
    limits.py         what it cannot do, which raises and never does nothing

`python -m tools.simulator COMMAND...` compiles the two C++ files (build.py) and runs the command
with the runtime preloaded. In each Python process under it, startup/sitecustomize.py installs the
rest when torch and Triton are imported. No result of it is a CUDA result.
"""
