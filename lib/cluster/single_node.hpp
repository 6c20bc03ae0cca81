#pragma once

#include "cluster/cluster.hpp"

/// The job of one launcher. It meets nobody, and by default its store is on loopback.
namespace launch::cluster {

std::unique_ptr<Cluster> open_single_node(const Context& context, Cluster::Events events);

/// A port or a run id of zeros stands for the fresh one that a real run picks.
job::Membership foresee_single_node(const job::JobSpec& spec, int rank_count);

/// About options that only other nodes would give a meaning. Throws Error.
std::vector<std::string> single_node_warnings(const job::JobSpec& spec);

}  // namespace launch::cluster
