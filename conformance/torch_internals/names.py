"""Every private name of torch's that we read, call or patch, and what we need it for.

The rest of the harness reaches them only through here: `internals.tree_leaves` is torch's function,
and `Internals.create_node` is the entry itself, as `hooks.hooked` takes it. A name that is gone
raises a HarnessError, unless the release is older than the entry's `since` or it is a `Shortcut`.
"""

from conformance.torch_internals import triggers
from conformance.torch_internals.entries import Attribute, Local, Module, Name, Shortcut


class Internals:
    """The table. On the class an attribute is an entry, and on `internals` it is torch's object."""

    # Hooks that follow lineage.
    create_node = Name(
        "torch.fx.Graph.create_node", "seeing nodes being made", trigger=triggers.make_graph
    )
    node_copy = Name("torch.fx.Graph.node_copy", "following a copy", trigger=triggers.copy_graph)
    erase_node = Name(
        "torch.fx.Graph.erase_node", "following a replaced node", trigger=triggers.erase_dead_code
    )
    replace_all_uses_with = Name(
        "torch.fx.Node.replace_all_uses_with", "following a bypassed node", trigger=triggers.bypass
    )
    run_node = Name(
        "torch.fx.Interpreter.run_node", "following a retrace", trigger=triggers.interpret
    )
    run_backward = Name(
        "torch.autograd._engine_run_backward",
        "following a backward",
        trigger=triggers.differentiate,
    )
    trace_op = Name(
        "torch.fx.experimental.proxy_tensor.proxy_call",
        "knowing what a node was decomposed from",
        trigger=triggers.trace_ops,
    )
    make_source = Name(
        "torch.fx.traceback.NodeSource.__init__",
        "knowing which node `from_node` names",
        trigger=triggers.make_source,
    )
    enter_pass = Name(
        "torch.fx.passes.graph_transform_observer.GraphTransformObserver.__enter__",
        "naming Inductor's passes",
        trigger=triggers.apply_pass,
    )
    exit_pass = Name(
        "torch.fx.passes.graph_transform_observer.GraphTransformObserver.__exit__",
        "naming Inductor's passes",
        trigger=triggers.apply_pass,
    )
    replace_pattern = Name(
        "torch.fx.subgraph_rewriter._replace_pattern",
        "naming `replace_pattern`",
        trigger=triggers.replace_pattern,
    )
    replace_with_graph = Name(
        "torch._inductor.pattern_matcher.ReplacementPatternEntry.replace_with_graph",
        "naming Inductor's patterns",
        trigger=triggers.replace_match,
    )
    apply_handler = Name(
        "torch._inductor.pattern_matcher.GraphPatternEntry.apply",
        "seeing what a user's pattern changes",
        trigger=triggers.apply_pattern,
    )
    give_up = Name(
        "torch._dynamo.exc.Unsupported.__init__",
        "saying why Dynamo gave up",
        trigger=triggers.give_up,
    )
    serialize = Name(
        "torch._export.serde.serialize.ExportedProgramSerializer.serialize",
        "following a saved program",
        trigger=triggers.save_and_load,
    )
    deserialize = Name(
        "torch._export.serde.serialize.ExportedProgramDeserializer.deserialize",
        "following a loaded program",
        trigger=triggers.save_and_load,
    )

    # Hooks that record a stage.
    trace = Name("torch.fx.Tracer.trace", "a symbolic trace", trigger=triggers.trace)
    make_fx = Name(
        "torch.fx.experimental.proxy_tensor._MakefxTracer.trace",
        "`make_fx`",
        trigger=triggers.trace_ops,
    )
    trace_node = Name(
        "torch.fx.proxy.TracerBase.create_node",
        "the annotations of a flow's export",
        trigger=triggers.trace,
    )
    export = Name("torch.export._trace._export_for_training", "export", trigger=triggers.export)
    unlift = Name("torch.export.ExportedProgram.module", "`module`", trigger=triggers.unlift)
    unflatten = Name(
        "torch.export.UnflattenedModule.__init__", "`unflattened`", trigger=triggers.unflatten
    )
    make_module = Name(
        "torch.fx.GraphModule.__init__", "knowing a partition", trigger=triggers.make_module
    )
    recompile = Name("torch.fx.GraphModule.recompile", "a first run", trigger=triggers.make_module)
    pickle_module = Name(
        "torch.fx.GraphModule.__reduce__", "a saved module", trigger=triggers.pickle_module
    )
    new_graph = Name("torch.fx.Graph.__init__", "following a retrace", trigger=triggers.make_graph)
    enter_dynamo = Name(
        "torch._dynamo.convert_frame._compile",
        "knowing that Dynamo is at work",
        trigger=triggers.compile_function,
    )
    capture_whole_frame = Name(
        "torch._dynamo.convert_frame._fullgraph_capture_frame", "knowing that Dynamo is at work"
    )
    trace_frame = Name(
        "torch._dynamo.convert_frame.compile_frame",
        "finding graph breaks",
        trigger=triggers.compile_function,
    )
    analyse_for_aot = Name(
        "torch._functorch.aot_autograd.create_aot_state",
        "knowing that AOTAutograd is at work",
        trigger=triggers.call_aot_autograd,
    )
    trace_joint = Name(
        "torch._functorch.aot_autograd.aot_stage1_graph_capture",
        "`joint`",
        trigger=triggers.call_aot_autograd,
    )
    run_decompositions = Name(
        "torch.export.ExportedProgram.run_decompositions",
        "`decomposed`",
        trigger=triggers.decompose,
    )
    call_user_compiler = Name(
        "torch._dynamo.output_graph.OutputGraph.call_user_compiler",
        "`torch.compile`",
        trigger=triggers.compile_function,
    )
    prepare_aot = Name(
        "torch._functorch.aot_autograd.prepare_aot_module_simplified",
        "`to_aot`",
        trigger=triggers.call_aot_autograd,
    )
    compile_halves = Name(
        "torch._functorch.aot_autograd.aot_stage2_compile",
        "`from_aot`",
        trigger=triggers.call_aot_autograd,
    )
    enter_inductor = Name(
        "torch._inductor.compile_fx._compile_fx_main",
        "`to_inductor`",
        trigger=triggers.call_inductor,
    )
    lower = Name(
        "torch._inductor.compile_fx._compile_fx_inner",
        "`to_inductor`, and a package's kernels",
        trigger=triggers.lower,
    )
    post_grad_passes = Name(
        "torch._inductor.compile_fx._recursive_post_grad_passes",
        "`post_grad`",
        trigger=triggers.lower,
    )

    selective_checkpoint = Name(
        "torch.utils.checkpoint._CachingTorchDispatchMode.__init__",
        "hearing a checkpoint policy's answers",
        trigger=triggers.make_checkpoint_contexts,
    )

    # Hooks that keep a cache from hiding the passes. They are called only if the cache is on.
    load_from_aot_cache = Name(
        "torch._functorch._aot_autograd.autograd_cache.AOTAutogradCache.try_load", "seeing passes"
    )
    look_up_aot_cache = Name(
        "torch._functorch._aot_autograd.autograd_cache.AOTAutogradCache._lookup", "seeing passes"
    )
    look_up_graph_cache = Name(
        "torch._inductor.codecache.FxGraphCache._lookup_graph", "seeing passes"
    )

    # Hooks that see what each kernel computes.
    lower_node = Name(
        "torch._inductor.graph.GraphLowering.run_node", "a kernel's nodes", trigger=triggers.lower
    )
    make_loops = Name(
        "torch._inductor.ir.Loops.__post_init__", "a kernel's nodes", trigger=triggers.lower
    )
    add_operation = Name(
        "torch._inductor.graph.GraphLowering.register_operation",
        "a kernel's nodes",
        trigger=triggers.lower,
    )
    inline_loops = Name(
        "torch._inductor.ir.Pointwise.make_loader",
        "the nodes that a kernel inlines",
        trigger=triggers.lower_fused,
    )
    trace_body = Name(
        "torch._inductor.ir.ComputedBuffer.get_default_sizes_body",
        "the nodes that a kernel inlines",
        trigger=triggers.lower,
    )
    schedule = Name(
        "torch._inductor.scheduler.BaseSchedulerNode.mark_run",
        "the nodes that a kernel fuses",
        trigger=triggers.lower,
    )
    call_extern = Name(
        "torch._inductor.scheduler.Scheduler.codegen_extern_call",
        "an extern kernel's node",
        trigger=triggers.lower_extern,
    )
    label_launch = Name(
        "torch._inductor.codegen.wrapper.PythonWrapperCodegen.write_provenance_debug_handle",
        "a kernel's key in the mappings",
        trigger=triggers.lower_extern,
    )

    # What builds C++ kernels sooner.
    build_cpp = Name("torch._inductor.async_compile.AsyncCompile.cpp_pybinding", "building sooner")
    wait_for_builds = Name("torch._inductor.async_compile.AsyncCompile.wait", "building sooner")
    cpp_cache = Name("torch._inductor.codecache.CppPythonBindingsCodeCache", "building sooner")
    load_cpp = Name(
        "torch._inductor.codecache.CppPythonBindingsCodeCache.load_async", "building sooner"
    )
    CppCompileError = Name("torch._inductor.exc.CppCompileError", "building sooner")
    build_threads = Name("torch._inductor.async_compile.get_compile_threads", "building sooner")

    # What `shortcuts.py` spares torch.
    time_guards = Shortcut("torch._dynamo.guards.profile_guard_manager")
    print_index = Shortcut("torch._inductor.ops_handler.sympy_str")
    dtype_rules = Shortcut("torch._inductor.utils.op_dtype_propagation_rules")
    load_dtype_rules = Shortcut(
        "torch._inductor.dtype_propagation.DtypePropagationOpsHandler.__init__"
    )
    materialize_ops = Shortcut("torch._export.utils._materialize_cpp_cia_ops")
    hint_of_kernels = Shortcut("torch._ops.Callable")

    # What we put something else in the place of.
    node_meta = Name("torch._C._NodeBase.meta", "seeing who edits `meta`")
    run_graph = Name("torch.fx.Interpreter.run", "recording an unflattened module")
    call_higher_order_op = Name(
        "torch._ops.HigherOrderOperator.__call__", "running control flow as plain Python"
    )
    build_kernels = Name("torch._inductor.graph.GraphLowering.run", "shrinking without kernels")
    run_compiler = Name(
        "torch._inductor.cpp_builder.run_compile_cmd", "keeping Inductor's cache whole"
    )

    # What we read from the stack.
    called_module = Local(
        "torch.nn.Module._call_impl", "knowing which modules run", variable="self"
    )
    checkpoint_context = Local(
        "torch.utils.checkpoint.checkpoint", "knowing a selective checkpoint", variable="context_fn"
    )
    running_pass = Local(
        "torch.fx.passes.graph_transform_observer.GraphTransformObserver.apply_graph_pass",
        "naming Inductor's passes",
        variable="pass_fn",
    )
    running_module_pass = Local(
        "torch.fx.passes.graph_transform_observer.GraphTransformObserver.apply_gm_pass",
        "naming Inductor's passes",
        variable="pass_fn",
    )
    running_decomposition = Local(
        "torch.fx.experimental.proxy_tensor.maybe_handle_decomp",
        "knowing a user's decomposition",
        variable="op",
    )
    composite_decompositions = Local(
        "torch.export.exported_program._decompose_exported_program",
        "knowing a user's decomposition",
        variable="cia_to_decomp",
    )
    running_pattern = Local(
        "torch._inductor.pattern_matcher.PatternMatcherPass.apply",
        "naming Inductor's patterns",
        variable="entry",
    )
    dynamo_state = Name("torch._dynamo.symbolic_convert.tls", "following Dynamo through a graph")
    code_context = Name(
        "torch._dynamo.code_context.code_context", "following Dynamo through a graph"
    )
    dynamo_errors = Module("torch._dynamo.exc", "telling refusals from errors")
    dynamo_wrappers = Module("torch._dynamo.external_utils", "taking `torch.compile` off")
    tensor_module = Module("torch._tensor", "writing a call down")
    replay_node = Name("torch.fx.traceback.get_current_replay_node", "following a rebuilt view")

    # Autograd.
    mark_autograd_backward = Name(
        "torch.fx.traceback._mark_autograd_backward", "judging `autograd_backward`", "2.12"
    )
    current_autograd_node = Name("torch._C._current_autograd_node", "pairing backward ops")
    next_seq_nr = Name("torch.autograd._get_sequence_nr", "pairing backward ops")
    seq_nr_getter = Attribute("torch._C._FunctionBase._sequence_nr", "pairing backward ops")

    # Tensors and dispatch.
    version = Attribute("torch.Tensor._version", "seeing writes")
    base = Attribute("torch.Tensor._base", "following views")
    swap_tensor_impl = Name("torch._C._swap_tensor_impl", "running a given model more than once")
    zero_tensor_test = Attribute("torch.Tensor._is_zerotensor", "reading a tensor")
    storage_id = Attribute("torch.UntypedStorage._cdata", "seeing shared memory")
    has_storage = Name("torch._C._has_storage", "seeing shared memory")
    dispatch_keys = Name("torch._C._dispatch_keys", "reading a tensor")
    python_key = Name("torch._C.DispatchKey.Python", "reading a tensor")
    no_torch_function = Name("torch._C.DisableTorchFunction", "reading a tensor")
    no_dispatch_modes = Name(
        "torch.utils._python_dispatch._disable_current_modes", "freezing a graph while it is traced"
    )
    no_functorch = Name("torch._C._DisableFuncTorch", "reading a tensor")
    no_dispatch = Name("torch._C._DisableTorchDispatch", "reading a tensor")
    is_functorch_wrapped = Name(
        "torch._C._functorch.is_functorch_wrapped_tensor", "reading a tensor"
    )
    functorch_unwrapped = Name("torch._C._functorch.get_unwrapped", "reading a tensor")
    dispatch_mode = Name("torch._C._get_dispatch_mode", "knowing a trace")
    fake_mode_key = Name("torch._C._TorchDispatchModeKey.FAKE", "knowing a trace")
    detect_fake_mode = Name("torch._guards.detect_fake_mode", "knowing a trace")
    is_fake = Name("torch._subclasses.fake_tensor.is_fake", "judging `val`")
    maybe_get_fake_mode = Name(
        "torch._subclasses.fake_tensor.maybe_get_fake_mode", "computing a `val`"
    )
    FakeCopyMode = Name("torch._subclasses.fake_tensor.FakeCopyMode", "computing a `val`")
    python_dispatcher = Name("torch._dispatch.python.enable_python_dispatcher", "computing a `val`")
    enter_autocast = Name("torch.amp._enter_autocast", "computing a `val`")
    exit_autocast = Name("torch.amp._exit_autocast", "computing a `val`")
    extract_tensor_metadata = Name(
        "torch.fx.passes.shape_prop._extract_tensor_metadata", "computing a `tensor_meta`"
    )
    FakeTensorMode = Name("torch._subclasses.fake_tensor.FakeTensorMode", "finding a meta function")
    DispatchKey = Name("torch._C.DispatchKey", "inferring a `val`")
    no_autocast = Name("torch._C._DisableAutocast", "inferring a `val`")
    meta_key = Name("torch._C.DispatchKey.Meta", "finding a meta function")
    decompositions = Name("torch._decomp.decomposition_table", "finding a meta function")
    FakeTensor = Name("torch._subclasses.fake_tensor.FakeTensor", "knowing a trace")
    TorchDispatchMode = Name(
        "torch.utils._python_dispatch.TorchDispatchMode", "watching eager's ops"
    )
    is_wrapper_subclass = Name(
        "torch.utils._python_dispatch.is_traceable_wrapper_subclass", "reading a subclass"
    )
    transform_subclass = Name(
        "torch.utils._python_dispatch.transform_subclass", "nudging a subclass"
    )
    DTensorSpec = Name("torch.distributed.tensor._dtensor_spec.DTensorSpec", "exporting a DTensor")
    FakeStore = Name(
        "torch.testing._internal.distributed.fake_pg.FakeStore", "a mesh of fake ranks"
    )
    wait_tensor = Name("torch.ops._c10d_functional.wait_tensor", "reading a collective's result")
    is_in_bad_fork = Name("torch.cuda._is_in_bad_fork", "knowing whether CUDA survives a fork")

    # Ops, graphs and modules.
    OpOverloadPacket = Name("torch._ops.OpOverloadPacket", "naming ops")
    OpOverload = Name("torch._ops.OpOverload", "naming ops")
    HigherOrderOperator = Name("torch._ops.HigherOrderOperator", "naming ops")
    schema = Attribute("torch._ops.OpOverload._schema", "knowing what an op writes")
    decomposition_test = Attribute("torch._ops.OpOverload._can_decompose", "knowing a view")
    nn_functions = Module("torch._C._nn", "writing a call down")
    is_erased = Attribute("torch.fx.Node._erased", "following a replaced node")
    codegen = Attribute("torch.fx.Graph._codegen", "a graph's calling convention")
    replace_hook_setter = Attribute(
        "torch.fx.GraphModule._set_replace_hook", "keeping a signature current"
    )
    copy_attr = Name("torch.fx.graph_module._copy_attr", "taking the module that a pass returns")
    force_recompile = Name(
        "torch.fx._lazy_graph_module._LazyGraphModule.force_recompile",
        "reading a module's signature",
    )
    own_parameters = Attribute("torch.nn.Module._parameters", "swapping weights")
    own_buffers = Attribute("torch.nn.Module._buffers", "swapping weights")
    own_modules = Attribute("torch.nn.Module._modules", "taking `torch.compile` off")

    # Pytrees.
    tree_leaves = Name("torch.utils._pytree.tree_leaves", "flattening")
    tree_flatten = Name("torch.utils._pytree.tree_flatten", "flattening")
    tree_map = Name("torch.utils._pytree.tree_map", "mapping")
    tree_map_only = Name("torch.utils._pytree.tree_map_only", "mapping")
    is_namedtuple_class = Name("torch.utils._pytree.is_namedtuple_class", "saving namedtuples")
    register_namedtuple = Name("torch.utils._pytree._register_namedtuple", "saving namedtuples")
    deregister_pytree_node = Name(
        "torch.utils._pytree._deregister_pytree_node", "saving namedtuples"
    )
    register_constant = Name("torch.utils._pytree.register_constant", "exporting a DTensor")
    register_pytree_node = Name("torch.utils._pytree.register_pytree_node", "sending containers on")
    SUPPORTED_NODES = Name("torch.utils._pytree.SUPPORTED_NODES", "sending containers on")
    SUPPORTED_SERIALIZED_TYPES = Name(
        "torch.utils._pytree.SUPPORTED_SERIALIZED_TYPES", "sending containers on"
    )

    # Dynamo and export.
    set_eval_frame = Name(
        "torch._C._dynamo.eval_frame.set_eval_frame", "keeping Dynamo out of hooks"
    )
    set_strategy = Name(
        "torch._C._dynamo.eval_frame.set_code_exec_strategy", "keeping Dynamo out of hooks"
    )
    FrameAction = Name("torch._C._dynamo.eval_frame._FrameAction", "keeping Dynamo out of hooks")
    FrameExecStrategy = Name(
        "torch._C._dynamo.eval_frame._FrameExecStrategy", "keeping Dynamo out of hooks"
    )
    InductorBackend = Name("torch._TorchCompileInductorWrapper", "a compilation's own options")
    OtherBackend = Name("torch._TorchCompileWrapper", "a compilation's own backend")
    reset_dynamo = Name("torch._dynamo.reset", "starting a pipeline afresh")
    list_backends = Name("torch._dynamo.list_backends", "finding a backend")
    lookup_backend = Name("torch._dynamo.lookup_backend", "finding a backend")
    register_backend = Name("torch._dynamo.register_backend", "sending a backend on")
    registered_backends = Name(
        "torch._dynamo.backends.registry._COMPILER_FNS", "sending a backend on"
    )
    OptimizedModule = Name("torch._dynamo.OptimizedModule", "knowing a compiled module")
    original_module = Attribute(
        "torch._dynamo.OptimizedModule._orig_mod", "taking `torch.compile` off"
    )
    DisableContext = Name("torch._dynamo.eval_frame.DisableContext", "taking `torch.compile` off")
    innermost_fn = Name("torch._dynamo.eval_frame.innermost_fn", "taking `torch.compile` off")
    maybe_mark_dynamic = Name("torch._dynamo.maybe_mark_dynamic", "`dynamic_shapes`")
    combine_args = Name("torch.export.dynamic_shapes._combine_args", "`dynamic_shapes`")
    check_dynamic_shapes = Name(
        "torch.export.dynamic_shapes._check_dynamic_shapes", "`dynamic_shapes`"
    )
    map_dynamic_shapes = Name("torch.export.dynamic_shapes._tree_map_with_path", "`dynamic_shapes`")
    program_updater = Attribute("torch.export.ExportedProgram._update", "copying a program")
    RestartAnalysis = Name("torch._dynamo.exc.RestartAnalysis", "letting Dynamo begin again")
    Unsupported = Name("torch._dynamo.exc.Unsupported", "telling refusals")
    UserError = Name("torch._dynamo.exc.UserError", "telling refusals")
    UncapturedHigherOrderOpError = Name(
        "torch._dynamo.exc.UncapturedHigherOrderOpError", "telling refusals"
    )
    DataDependentOutputException = Name(
        "torch._subclasses.fake_tensor.DataDependentOutputException", "telling refusals"
    )
    DynamicOutputShapeException = Name(
        "torch._subclasses.fake_tensor.DynamicOutputShapeException", "telling refusals"
    )
    UnsupportedFakeTensorException = Name(
        "torch._subclasses.fake_tensor.UnsupportedFakeTensorException", "telling refusals"
    )
    UnsupportedOperatorException = Name(
        "torch._subclasses.fake_tensor.UnsupportedOperatorException", "telling refusals"
    )
    config_entries = Attribute(
        "torch.utils._config_module.ConfigModule._config", "a case's `config`"
    )
    unset_setting = Name("torch.utils._config_module._UNSET_SENTINEL", "a case's `config`")
    config_getter = Attribute(
        "torch.utils._config_module.ConfigModule._get_dict", "sending settings on"
    )

    # AOTAutograd and Inductor.
    capture_for_export = Name(
        "torch._dynamo.functional_export.dynamo_graph_capture_for_export",
        "capturing a model for its joint graph",
    )
    export_joint = Name(
        "torch._functorch.aot_autograd.aot_export_joint_with_descriptors", "`joint`"
    )
    compile_joint = Name(
        "torch._functorch.aot_autograd.aot_compile_joint_with_descriptors", "`partitioned`"
    )
    aot_state = Attribute(
        "torch._functorch.aot_autograd.JointWithDescriptors._aot_state",
        "knowing a graph with a backward",
    )
    tracing = Name("torch._guards.tracing", "`joint` with sizes that depend on data")
    min_cut_partition = Name(
        "torch._functorch.partitioners.min_cut_rematerialization_partition", "`partitioned`"
    )
    aot_module_simplified = Name(
        "torch._functorch.aot_autograd.aot_module_simplified", "`symbolic`"
    )
    make_boxed_func = Name("torch._functorch.aot_autograd.make_boxed_func", "running a half")
    aot_backend = Name("torch._dynamo.backends.common.aot_autograd", "`compiled_autograd`")
    compiled_autograd = Name("torch._dynamo.compiled_autograd._enable", "`compiled_autograd`")
    compile_fx = Name("torch._inductor.compile_fx.compile_fx", "`inductor`")
    compile_fx_inner = Name("torch._inductor.compile_fx.compile_fx_inner", "`inductor`")
    Buffer = Name("torch._inductor.ir.Buffer", "knowing a stored result")
    MutableBox = Name("torch._inductor.ir.MutableBox", "knowing a stored result")
    inductor_state = Name("torch._inductor.virtualized.V", "knowing AOTInductor")
    inductor_config = Module("torch._inductor.config", "`inductor`")
    cpp_compiler = Name("torch._inductor.cpp_builder.get_cpp_compiler", "finding a C++ compiler")
    InvalidCxxCompiler = Name("torch._inductor.exc.InvalidCxxCompiler", "finding a C++ compiler")
    current_compile_id = Name("torch._guards.CompileContext.current_compile_id", "`profile`")
    kernel_mappings = Name("torch._inductor.debug.dump_inductor_provenance_info", "`kernels`")
    kernel_facts = Name("torch._inductor.debug.create_kernel_information_json", "`kernels`")
    compile_and_package = Name("torch._inductor.aoti_compile_and_package", "`aot_inductor`")
    load_package = Name("torch._inductor.aoti_load_package", "`aot_inductor`")


internals = Internals()
TABLE = tuple(entry for entry in vars(Internals).values() if isinstance(entry, Name))
