#pragma once

#include <memory>
#include <string>

#include "rendezvous/cluster.hpp"
#include "rendezvous/settings.hpp"

namespace launch::rendezvous {

/// A launcher of a job that spans nodes. An empty token means none. Throws Error.
std::unique_ptr<Cluster> open_network(const Context& context, Settings settings, std::string token,
                                      Cluster::Events events);

}  // namespace launch::rendezvous
