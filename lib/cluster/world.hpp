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

}  // namespace launch::cluster
