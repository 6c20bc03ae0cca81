#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "keep/version.hpp"
#include "supervise/outcome.hpp"

namespace launch::cluster {

/// What a job must remember when its coordinator is lost. With etcd it is stored before the
/// coordinator acts on it.
struct Record {
  struct Ending {
    int exit_code = 0;
    std::string message;
  };

  std::string job;  ///< random: tells this job from an earlier one with the same run id
  int next_attempt = 0;
  supervise::Ledger ledger;
  /// A node gets a ticket as it enters the world, and keeps it while it stays. They give the order.
  int next_ticket = 0;
  std::vector<int> tickets;  ///< of the nodes that may have ranks, but for the coordinator's
  std::optional<int> coordinator_ticket;
  std::set<std::string> payloads;  ///< the names of those that any world has had
  /// A new coordinator knows survivors by the key that they bring. The key itself is never stored.
  std::string key_fingerprint;
  std::string signature;  ///< of a job without --rdzv-id
  /// A version of the job's kept state. It shows that there is one, and which worlds it fits.
  std::optional<keep::Version> kept;
  std::optional<Ending> ending;
};

}  // namespace launch::cluster
