#pragma once

#include "rendezvous/cluster.hpp"

/// The job of one launcher. It meets nobody and resolves no name, and its store is on loopback.
namespace launch::rendezvous {

std::unique_ptr<Cluster> open_solo(const Context& context, Cluster::Events events);

/// A port of 0 stands for the free one that a real run picks.
job::Membership foresee_solo(const job::JobSpec& spec, int rank_count);

/// About options that only other nodes would give a meaning. Throws Error.
std::vector<std::string> solo_warnings(const job::JobSpec& spec);

}  // namespace launch::rendezvous
