#pragma once

#include "cluster/protocol/messages.hpp"
#include "cluster/settings.hpp"
#include "job/membership.hpp"
#include "job/spec.hpp"

namespace launch::cluster {

/// A world, in the terms that a plan needs.
job::Membership membership_in(const World& world, const Settings& settings,
                              const job::RendezvousSpec& spec);

/// The world of the most nodes that the job may have, all like this one.
World foresee_world(const Settings& settings, int rank_count);

/// Whether a world must give way to another, now that its first node has `found` a version. That is
/// so if the coordinator formed it without knowing which size the state needs.
bool calls_for_other_world(const Settings& settings, const std::optional<keep::Version>& known,
                           const std::optional<keep::Version>& found, int world_size);

}  // namespace launch::cluster
