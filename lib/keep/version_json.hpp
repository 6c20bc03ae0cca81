#pragma once

#include "base/json.hpp"
#include "keep/version.hpp"

// Users store versions in this form, in --keep-dir and in etcd, so its names never change.
namespace launch::keep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Version, generation, step, world_size)

}  // namespace launch::keep
