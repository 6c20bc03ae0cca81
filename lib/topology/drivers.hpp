#pragma once

#include "base/environment.hpp"
#include "topology/machine.hpp"

/// Asks GPU drivers what there is, each in a short-lived child, making no CUDA context. `env` is
/// the job's; LAUNCH_GPU_TIMEOUT in it limits each question.
namespace launch::topology {

enum class Effort {
  /// For a job that says nothing of GPUs. Starts no child where there is no sign of a driver, and
  /// starts CUDA only where its order is both in doubt and of consequence.
  kQuick,
  /// For a job that counts GPUs.
  kCount,
  /// For a job that picks GPUs by index: CUDA is asked unless its order is certain.
  kExact,
};

GpuInventory find_gpus(const Environment& env, Effort effort);

/// The Intel GPUs that Level Zero shows. Throws Error if its driver fails.
int count_xpus(const Environment& env);

}  // namespace launch::topology
