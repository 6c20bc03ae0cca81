#pragma once

#include <string_view>

#include "base/environment.hpp"
#include "job/spec.hpp"

/// We start no MPI world, so each rank of an MPI program would take itself for the only one, and
/// succeed. lib/python/hook/lone_mpi.py refuses the same in Python.
namespace launch::plan {

/// Whether a program starts MPI, by the names of its dynamic symbols. Linking it is not enough.
bool starts_mpi(std::string_view symbol_names);

/// Refuses such a program unless something else tells its ranks apart. `constants` are its
/// read-only data. Throws Error.
void refuse_lone_mpi(const job::JobSpec& spec, const Environment& env, int local_ranks,
                     std::string_view constants);

}  // namespace launch::plan
