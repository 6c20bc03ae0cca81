#pragma once

#include <memory>
#include <string>

#include "cluster/cluster.hpp"
#include "cluster/settings.hpp"

namespace launch::cluster {

/// A launcher of a job that spans nodes. An empty token means none. Throws Error.
std::unique_ptr<Cluster> open_multi_node(const Context& context, Settings settings,
                                         std::string token, Cluster::Events events);

}  // namespace launch::cluster
