// A CUDA kernel for any ATen op: it runs the op's CPU kernel.
//
// The simulated GPU's memory is the host's, so each CUDA argument is passed as a CPU tensor over
// the same memory, and what the op writes in place needs no copying. Its new results are copied
// into memory from torch's CUDA allocator.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/bmm.h>
#include <ATen/ops/mm.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/hash.h>
#include <pybind11/pybind11.h>
#include <torch/library.h>

#include <cstring>

#include "runtime.h"

namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;
using c10::OperatorHandle;
using torch::jit::Stack;

// The Python function raises, and torch passes that error on as it is.
void refuse(const std::string& what) {
  pybind11::gil_scoped_acquire_simple gil;
  pybind11::module_::import("tools.simulator.limits").attr("refuse")(what);
}

[[maybe_unused]] const auto runtime_refuses_in_python = simulator_refuse = refuse;

void multiply(Tensor& out, Tensor& left, Tensor& right, Tensor* bias, double beta, double alpha) {
  if (bias) {
    at::addmm_out(out, *bias, left, right, beta, alpha);
  } else if (left.dim() == 3) {
    at::bmm_out(out, left, right);
  } else {
    at::mm_out(out, left, right);
  }
}

[[maybe_unused]] const auto packages_multiply_here = simulator_multiply = multiply;

Tensor with_storage(const Tensor& like, c10::Storage storage, DispatchKey device) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(device), like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
      like.sizes(), like.strides(), like.storage_offset());
  tensor._set_conj(like.is_conj());
  tensor._set_neg(like.is_neg());
  return tensor;
}

// It does not own the memory, just as a kernel's pointer does not.
Tensor view_on_cpu(const Tensor& tensor) {
  c10::DataPtr memory(const_cast<void*>(tensor.storage().data()), c10::kCPU);
  c10::Storage storage(
      {}, tensor.storage().nbytes(), std::move(memory), c10::GetCPUAllocator(), /*resizable=*/true);
  return with_storage(tensor, storage, DispatchKey::CPU);
}

void copy_storage(void* target, const Tensor& source) {
  if (size_t bytes = source.storage().nbytes()) memcpy(target, source.storage().data(), bytes);
}

Tensor copy_to_gpu(const Tensor& tensor) {
  c10::Storage storage(
      {}, tensor.storage().nbytes(), c10::GetAllocator(c10::kCUDA), /*resizable=*/true);
  copy_storage(storage.mutable_data(), tensor);
  return with_storage(tensor, storage, DispatchKey::CUDA);
}

IValue map_tensors(const IValue& value, const std::function<Tensor(const Tensor&)>& function) {
  if (value.isTensor() && value.toTensor().defined()) return function(value.toTensor());
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  auto list = value.toList().copy();
  for (size_t i = 0; i < list.size(); i++) list.set(i, map_tensors(list.get(i), function));
  return list;
}

// The CUDA tensors among an op's arguments, each with the CPU tensor that stands in for it.
class StandIns {
 public:
  Tensor on_cpu(const Tensor& tensor) {
    for (auto& [original, stand_in] : pairs_) {
      if (original.is_same(tensor)) return stand_in;
    }
    return pairs_.emplace_back(tensor, tensor.is_cuda() ? view_on_cpu(tensor) : tensor).second;
  }

  std::optional<Tensor> original_of(const Tensor& tensor) const {
    for (auto& [original, stand_in] : pairs_) {
      if (stand_in.is_same(tensor)) return original;
    }
    return std::nullopt;
  }

  // An op may give an `out` argument another shape, and more memory.
  void pass_on_resizes() const {
    for (auto& [original, stand_in] : pairs_) {
      auto* impl = original.unsafeGetTensorImpl();
      if (stand_in.storage().data() != original.storage().data()) {
        impl->set_storage_keep_dtype(copy_to_gpu(stand_in).storage());
      }
      if (stand_in.sizes() != original.sizes() || stand_in.strides() != original.strides()) {
        impl->set_sizes_and_strides(stand_in.sizes(), stand_in.strides(), stand_in.storage_offset());
      }
    }
  }

 private:
  std::vector<std::pair<Tensor, Tensor>> pairs_;
};

// A real CUDA kernel takes a CPU tensor only as a scalar, as indices, or to copy it.
void require_on_gpu(const OperatorHandle& op, const c10::Argument& formal, const Tensor& tensor) {
  const std::string& name = op.schema().name();
  bool is_index = formal.name() == "indices" && name.find("index") != std::string::npos;
  bool is_copied = name == "aten::copy_" || name == "aten::_foreach_copy_";
  TORCH_CHECK(
      tensor.is_cuda() || tensor.dim() == 0 || is_index || is_copied,
      "Expected all tensors to be on the same device, but ", formal.name(), " of ", name,
      " is on cpu and others are on cuda:0");
}

void require_strided(const OperatorHandle& op, const Tensor& tensor) {
  if (tensor.layout() != c10::kStrided || tensor.is_quantized() || tensor.is_nested()) {
    refuse(op.schema().name() + ", whose result is no plain tensor");
  }
}

// The ops that a CPU kernel calls are its own business: no mode, autocast or autograd sees them.
Stack run_cpu_kernel(const OperatorHandle& op, Stack arguments) {
  c10::impl::ForceDispatchKeyGuard unseen(
      c10::default_included_set,
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView |
          c10::python_ks);
  try {
    op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), &arguments);
  } catch (const c10::NotImplementedError& error) {  // such as a dtype that only a GPU takes
    refuse(op.schema().name() + ": " + error.what_without_backtrace());
  }
  return arguments;
}

// As on a GPU, the numbers depend on the CUDA generator's seed and offset, a draw advances that
// offset, and the CPU's generator stays as it was. They are not the numbers that a GPU would draw.
Stack run_random_kernel(const OperatorHandle& op, Stack arguments, at::Generator cuda) {
  if (simulator_is_capturing()) {
    refuse(op.schema().name() + " in a CUDA graph, since it draws random numbers");
  }
  at::Generator cpu = at::detail::getDefaultCPUGenerator();
  auto restore = c10::make_scope_exit([&, state = cpu.get_state()] { cpu.set_state(state); });
  cpu.set_current_seed(c10::hash_combine(cuda.current_seed(), cuda.get_offset()));
  auto* engine = cpu.get<at::CPUGeneratorImpl>();
  auto before = engine->engine().data();
  Stack results = run_cpu_kernel(op, std::move(arguments));
  auto after = engine->engine().data();
  bool has_drawn = after.next_ != before.next_ || after.state_ != before.state_;
  if (has_drawn) cuda.set_offset(cuda.get_offset() + 4);  // an offset is a multiple of four
  return results;
}

// `targets` has, for each tensor among the results, its address, or null if it is an argument.
void record_for_replay(const OperatorHandle& op, Stack arguments, std::vector<void*> targets) {
  simulator_record([=] {
    auto target = targets.begin();
    for (const IValue& result : run_cpu_kernel(op, arguments)) {
      map_tensors(result, [&](const Tensor& tensor) {
        if (void* address = *target++) copy_storage(address, tensor);
        return tensor;
      });
    }
  });
}

void simulated_kernel(const OperatorHandle& op, Stack* stack) {
  const auto& formals = op.schema().arguments();
  Stack arguments = torch::jit::pop(*stack, formals.size());
  StandIns stand_ins;
  at::Generator generator = at::globalContext().defaultGenerator(c10::Device(c10::kCUDA, 0));
  for (size_t i = 0; i < formals.size(); i++) {
    IValue& argument = arguments[i];
    if (argument.isGenerator()) {
      generator = std::exchange(argument, IValue()).toGenerator();
      TORCH_CHECK(generator.device().is_cuda(), "Expected a 'cuda' device type for generator");
    } else if (argument.isDevice()) {
      argument = c10::Device(c10::kCPU);
    } else {
      argument = map_tensors(argument, [&](const Tensor& tensor) {
        require_on_gpu(op, formals[i], tensor);
        return stand_ins.on_cpu(tensor);
      });
    }
  }

  Stack results = op.hasTag(at::Tag::nondeterministic_seeded)
                      ? run_random_kernel(op, arguments, generator)
                      : run_cpu_kernel(op, arguments);

  stand_ins.pass_on_resizes();
  std::vector<void*> targets;
  for (const IValue& result : results) {
    stack->push_back(map_tensors(result, [&](const Tensor& tensor) {
      require_strided(op, tensor);
      std::optional<Tensor> argument = stand_ins.original_of(tensor);
      Tensor on_gpu = argument ? *argument : copy_to_gpu(tensor);
      targets.push_back(argument ? nullptr : on_gpu.storage().mutable_data());
      return on_gpu;
    }));
  }
  if (simulator_is_capturing()) record_for_replay(op, arguments, targets);
}

// Keeps torch from warning, for each op, that its kernel is being overridden.
struct NoWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

// Make this the CUDA kernel of an op, such as "aten::add.Tensor".
extern "C" void simulator_use_cpu_kernel(const char* op) {
  static auto& library =
      *new torch::Library(torch::Library::IMPL, "aten", DispatchKey::CUDA, __FILE__, __LINE__);
  NoWarnings no_warnings;
  c10::WarningUtils::WarningHandlerGuard guard(&no_warnings);
  library.impl(op, torch::CppFunction::makeFromBoxedFunction<&simulated_kernel>());
}
