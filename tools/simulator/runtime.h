// What the simulated kernels need from the simulated runtime.
#pragma once

#include <functional>
#include <string>

// Raises for what the simulated GPU cannot run. The kernels' library makes it raise in Python.
extern void (*simulator_refuse)(const std::string& what);

extern "C" bool simulator_is_capturing();

// Add a kernel to the CUDA graph that is being captured. Each replay calls it.
void simulator_record(std::function<void()> kernel);

namespace at {
class Tensor;
}

// Runs `mm`, `bmm` or, with a bias, `addmm` through torch's dispatcher. The kernels' library sets it.
extern void (*simulator_multiply)(
    at::Tensor& out, at::Tensor& left, at::Tensor& right, at::Tensor* bias, double beta,
    double alpha);
