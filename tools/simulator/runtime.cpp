// The CUDA runtime of the simulated GPU. It is preloaded, so torch calls these functions in place
// of libcudart's. One that is missing here is libcudart's own, which finds no driver and fails.
//
// There is one GPU, and its memory is the host's. All work is done at once, in the calling thread,
// so streams and events are only names, and there is never anything to wait for.

#include "runtime.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <cxxabi.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace {

constexpr int CUDA_13 = 13000;
constexpr size_t MEMORY_BYTES = size_t{80} << 30;

thread_local cudaError_t last_error = cudaSuccess;

cudaError_t fail(cudaError_t error) { return last_error = error; }

// Give a result through a pointer, which a caller that does not want it leaves null.
template <class T, class Value>
cudaError_t give(T* result, Value value) {
  if (result) *result = value;
  return cudaSuccess;
}

template <class Handle>
Handle new_handle() {
  // Far enough apart for torch, which keeps flags in the low bits of a stream's handle.
  static std::atomic<uintptr_t> next = 0x1000;
  return reinterpret_cast<Handle>(next += 0x100);
}

// As with the real driver, the first call starts CUDA and reads CUDA_VISIBLE_DEVICES, and a fork
// of a process that has started CUDA can never use it.
cudaError_t start() {
  static const pid_t owner = getpid();
  static const char* const visible = getenv("CUDA_VISIBLE_DEVICES");
  static const bool is_hidden = visible && visible[0] != '0';
  if (is_hidden) return fail(cudaErrorNoDevice);
  return owner == getpid() ? cudaSuccess : fail(cudaErrorInitializationError);
}

// The blocks that cudaMalloc has handed out, by address. Never destroyed: torch frees at exit.
auto& blocks = *new std::map<void*, size_t>;
std::mutex blocks_lock;

using Graph = std::vector<std::function<void()>>;

// A real capture records kernels and runs none. Ours have to run, since only a CPU kernel can say
// what shape its result has. So memory is saved when a capture begins, and put back when it ends.
struct Capture {
  cudaStream_t stream;
  unsigned long long id;
  Graph* graph;
  std::map<void*, std::string> saved;
};
std::optional<Capture> capture;

bool is_captured(cudaStream_t stream) { return capture && capture->stream == stream; }

cudaError_t run_on(cudaStream_t stream, std::function<void()> work) {
  work();
  if (is_captured(stream)) simulator_record(std::move(work));
  return cudaSuccess;
}

// The mangled name of each of torch's CUDA kernels, by the address that stands for it in a launch.
auto& kernel_names() {
  static auto& names = *new std::unordered_map<const void*, const char*>;
  return names;
}

// It throws, since a status that the caller forgot to check would make the call a no-op.
[[noreturn]] void refuse(const std::string& what) {
  simulator_refuse(what);
  abort();
}

[[noreturn]] void refuse_launch(const void* kernel) {
  auto found = kernel_names().find(kernel);
  std::string name = found == kernel_names().end() ? "that has no name" : found->second;
  if (char* readable = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr)) {
    name = readable;
    free(readable);
  }
  refuse("the CUDA kernel " + name);
}

}  // namespace

void (*simulator_refuse)(const std::string&) = [](const std::string& what) {
  throw std::runtime_error("the simulated GPU cannot run " + what);
};

decltype(simulator_multiply) simulator_multiply;

void simulator_record(std::function<void()> kernel) {
  capture->graph->push_back(std::move(kernel));
}

extern "C" {

bool simulator_is_capturing() { return capture.has_value(); }

// For Python. No exception passes through ctypes, so the kernel returns whether it succeeded.
void simulator_record_callback(bool (*kernel)()) {
  simulator_record([kernel] {
    if (!kernel()) throw std::runtime_error("a Triton kernel failed in a simulated CUDA graph");
  });
}

// The device.

cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDA_13); }
cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, CUDA_13); }
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }

cudaError_t cudaGetDeviceCount(int* count) {
  cudaError_t status = start();
  *count = status == cudaSuccess ? 1 : 0;
  return status;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return start();
}

cudaError_t cudaSetDevice(int device) {
  return device == 0 ? start() : fail(cudaErrorInvalidDevice);
}

// The figures are an H100's.
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  strcpy(properties->name, "simulated H100");
  properties->major = 9;
  properties->minor = 0;
  properties->multiProcessorCount = 132;
  properties->warpSize = 32;
  properties->maxThreadsPerBlock = 1024;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->regsPerBlock = 65536;
  properties->regsPerMultiprocessor = 65536;
  properties->sharedMemPerBlock = 48 << 10;
  properties->sharedMemPerBlockOptin = 227 << 10;
  properties->sharedMemPerMultiprocessor = 228 << 10;
  properties->totalGlobalMem = MEMORY_BYTES;
  properties->memoryBusWidth = 5120;
  properties->unifiedAddressing = 1;
  properties->l2CacheSize = 64 << 10;  // not an H100's: benchmarks fill this much, hundreds of times
  return cudaSetDevice(device);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  switch (attribute) {
    case cudaDevAttrClockRate:
      return give(value, 1'980'000);
    case cudaDevAttrMemoryClockRate:
      return give(value, 2'619'000);
    default:
      refuse("cudaDeviceGetAttribute for attribute " + std::to_string(attribute));
  }
}

// The little of the driver that torch asks for: whether the device has a context.

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  *flags = 0;
  *is_active = 1;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  static const auto only = new_handle<CUcontext>();
  *context = only;
  return CUDA_SUCCESS;
}

// A package of AOTInductor loads and launches its Triton kernels itself. Here a module, and its one
// function, is the path of the file with its machine code, by which Python knows the source.

using Launch = bool (*)(const char* path, unsigned x, unsigned y, unsigned z, void** arguments);
static Launch launch_in_python;

void simulator_launch_with(Launch launch) { launch_in_python = launch; }

CUresult cuModuleLoad(CUmodule* module, const char* path) {
  *module = reinterpret_cast<CUmodule>(strdup(path));
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule*, const void*) { refuse("a kernel embedded in a package"); }

CUresult cuModuleUnload(CUmodule module) {
  free(module);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
  *function = reinterpret_cast<CUfunction>(module);
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(
    CUfunction function, unsigned x, unsigned y, unsigned z, unsigned, unsigned, unsigned, unsigned,
    CUstream, void** arguments, void**) {
  if (capture) refuse("a package's kernel in a CUDA graph");
  if (!launch_in_python) refuse("a package that another process has compiled");
  bool succeeded = launch_in_python(reinterpret_cast<const char*>(function), x, y, z, arguments);
  return succeeded ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
}

// A package calls torch's CUDA kernels past the dispatcher. We stand in for the matrix products.

int aoti_torch_cuda_addmm_out(
    at::Tensor* out, at::Tensor* bias, at::Tensor* left, at::Tensor* right, double beta,
    double alpha) {
  simulator_multiply(*out, *left, *right, bias, beta, alpha);
  return 0;
}

int aoti_torch_cuda_mm_out(at::Tensor* out, at::Tensor* left, at::Tensor* right) {
  return aoti_torch_cuda_addmm_out(out, nullptr, left, right, 0, 1);
}

int aoti_torch_cuda_bmm_out(at::Tensor* out, at::Tensor* left, at::Tensor* right) {
  return aoti_torch_cuda_mm_out(out, left, right);
}

CUresult cuGetErrorString(CUresult, const char** text) {
  *text = "the simulated GPU failed, and has printed why";
  return CUDA_SUCCESS;
}

// torch looks up all its driver functions at once, so each has to be found, if only to fail.
cudaError_t cudaGetDriverEntryPointByVersion(
    const char* name, void** function, unsigned, unsigned long long,
    cudaDriverEntryPointQueryResult* status) {
  CUresult (*unsupported)() = [] { return CUDA_ERROR_NOT_SUPPORTED; };
  bool is_ours = strcmp(name, "cuDevicePrimaryCtxGetState") == 0;
  *function = is_ours ? reinterpret_cast<void*>(cuDevicePrimaryCtxGetState)
                      : reinterpret_cast<void*>(unsupported);
  return give(status, cudaDriverEntryPointSuccess);
}

// Memory.

cudaError_t cudaMalloc(void** address, size_t bytes) {
  if (cudaError_t status = start()) return status;
  *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*address == MAP_FAILED) return fail(cudaErrorMemoryAllocation);
  std::lock_guard locked(blocks_lock);
  blocks[*address] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  std::lock_guard locked(blocks_lock);
  if (auto block = blocks.extract(address)) munmap(address, block.mapped());
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) {
  return posix_memalign(address, 512, bytes) ? fail(cudaErrorMemoryAllocation) : cudaSuccess;
}

cudaError_t cudaFreeHost(void* address) {
  free(address);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  *available = *total = MEMORY_BYTES;
  return start();
}

// Memory is the GPU's or unknown to it. None is pinned.
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  *attributes = {};
  std::lock_guard locked(blocks_lock);
  for (auto [first, bytes] : blocks) {
    bool holds_it = first <= address && address < static_cast<char*>(first) + bytes;
    if (holds_it) attributes->type = cudaMemoryTypeDevice;
  }
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind) {
  memmove(target, source, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(
    void* target, const void* source, size_t bytes, cudaMemcpyKind, cudaStream_t stream) {
  return run_on(stream, [=] { memmove(target, source, bytes); });
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t bytes, cudaStream_t stream) {
  return run_on(stream, [=] { memset(target, value, bytes); });
}

// Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  give(least, 0);
  return give(greatest, -3);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return give(stream, new_handle<cudaStream_t>());
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return is_captured(stream) ? fail(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  return capture ? fail(cudaErrorStreamCaptureUnsupported) : cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return give(event, new_handle<cudaEvent_t>());
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

// Everything takes equally long, so autotuning always picks its first choice. And it takes long,
// so that a benchmark repeats a kernel only a few times.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  return give(milliseconds, 100.0f);
}

cudaError_t cudaStreamGetPriority(cudaStream_t, int* priority) { return give(priority, 0); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamQuery(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t, cudaStream_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }

// CUDA graphs. Like a real one, a graph holds its kernels with the addresses that they were given.

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  static thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
  std::swap(*mode, current);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  static unsigned long long captures = 0;
  if (capture) refuse("two captures of CUDA graphs at once");
  capture = Capture{stream, ++captures, new Graph, {}};
  std::lock_guard locked(blocks_lock);
  for (auto [address, bytes] : blocks) {
    capture->saved[address].assign(static_cast<char*>(address), bytes);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  if (!is_captured(stream)) return fail(cudaErrorIllegalState);
  std::lock_guard locked(blocks_lock);
  for (auto [address, bytes] : blocks) {
    std::string& saved = capture->saved[address];
    saved.resize(bytes);  // with zeros, for a block that was allocated during the capture
    memcpy(address, saved.data(), bytes);
  }
  *graph = reinterpret_cast<cudaGraph_t>(capture->graph);
  capture.reset();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return give(
      status, is_captured(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamGetCaptureInfo(
    cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
    cudaGraph_t* graph, const cudaGraphNode_t**, const cudaGraphEdgeData**, size_t* dependencies) {
  if (is_captured(stream)) {
    give(id, capture->id);
    give(graph, reinterpret_cast<cudaGraph_t>(capture->graph));
    give(dependencies, 0);
  }
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (nodes) refuse("cudaGraphGetNodes, except to count them");
  return give(count, reinterpret_cast<Graph*>(graph)->size());
}

cudaError_t cudaGraphInstantiateWithFlags(
    cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  auto* copy = new Graph(*reinterpret_cast<Graph*>(graph));
  return give(executable, reinterpret_cast<cudaGraphExec_t>(copy));
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  for (auto& kernel : *reinterpret_cast<Graph*>(executable)) run_on(stream, kernel);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Graph*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete reinterpret_cast<Graph*>(executable);
  return cudaSuccess;
}

// Machine code for a GPU cannot run here. The names with two underscores are what nvcc calls: it
// registers each kernel when its library loads, and looks it up before `<<<...>>>` launches it.

void __cudaRegisterFunction(void**, const void* kernel, const char* name) {
  kernel_names()[kernel] = name;
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) { return give(handle, kernel); }

unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, void*) { return cudaSuccess; }
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void*) { return cudaSuccess; }

cudaError_t __cudaLaunchKernel(const void* kernel, dim3, dim3, void**, size_t, cudaStream_t) {
  refuse_launch(kernel);
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void**, size_t, cudaStream_t) {
  refuse_launch(kernel);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t*, const void* kernel, void**) {
  refuse_launch(kernel);
}

}  // extern "C"
