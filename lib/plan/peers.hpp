#pragma once

#include <vector>

#include "base/environment.hpp"
#include "job/spec.hpp"

/// When a scheduler starts one launcher for each rank, it may or may not have given each task its
/// own CPUs and GPUs. These functions work out with whom a task still has to share.
namespace launch::plan {

/// The slots, `slot`'s own among them, whose tasks were left with the same `cpus` CPUs.
std::vector<int> cpu_peers(const job::TaskSlot& slot, int cpus, const Environment& env);

/// How many tasks see the same `gpus` GPUs as this one.
int count_gpu_peers(const job::TaskSlot& slot, int gpus, const Environment& env);

}  // namespace launch::plan
