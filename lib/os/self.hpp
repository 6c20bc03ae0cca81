#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/environment.hpp"

/// Facts about this process and its host.
namespace launch::os {

Environment current_environment();

/// As the kernel has it. Never resolved.
std::string host_name();

/// The path of this program, links resolved; empty without /proc.
std::string executable_path();

/// The CPUs in our affinity mask, however many the machine has.
std::vector<int> allowed_cpus();

std::string random_bytes(std::size_t count);
std::string random_uuid();

/// Opens /dev/null on any of descriptors 0 to 2 that is closed, so that nothing of ours lands
/// there.
void fill_standard_descriptors();

/// Keeps inherited descriptors from reaching ranks, also on kernels without close_range.
void hide_inherited_descriptors();

/// Ranks open payloads through our folder in /proc, which the kernel closes to them when the
/// program is installed without permission to read it. Does nothing in a set-uid program.
void open_procfs_to_user();

/// Lifts the soft limit on open files to the hard one, which it returns.
std::uint64_t raise_descriptor_limit();

/// The soft limit as we inherited it, which is what ranks get: select() breaks above 1,024.
std::uint64_t inherited_descriptor_limit();

}  // namespace launch::os
