#pragma once

#include "job/ctl_request.hpp"

namespace launch::ctl {

/// Carries out a `launch ctl` command, and returns its exit status. Throws Error.
int run_ctl(const job::CtlRequest& request);

}  // namespace launch::ctl
