#pragma once

#include "job/spec.hpp"
#include "plan/gpus.hpp"
#include "plan/shares.hpp"

namespace launch::plan {

/// The cores that torchrun's --numa-binding gives the rank that uses `devices[index]`. As there,
/// a NUMA node is shared among all its GPUs, whether or not they have a rank. Throws Error.
Cores numa_binding_share(job::NumaBinding mode, const Cores& cores,
                         const std::vector<Device>& devices, int index);

}  // namespace launch::plan
