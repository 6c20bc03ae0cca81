#pragma once

#include <vector>

#include "job/spec.hpp"
#include "supervise/outcome.hpp"

namespace launch::supervise {

/// Names the root cause from the results of all nodes, and decides whether to start again.
Verdict judge(const std::vector<NodeResult>& results, const job::RestartPolicy& policy,
              Ledger ledger);

}  // namespace launch::supervise
