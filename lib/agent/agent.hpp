#pragma once

#include "agent/guard.hpp"
#include "agent/publisher.hpp"
#include "agent/setup.hpp"
#include "os/run_folder.hpp"

namespace launch::agent {

/// Runs the job to its end, in the keeper, and returns the exit status. It ties the supervisor's
/// decisions to processes, output and the other nodes, and has no policy of its own.
/// Throws Error only before anything has started.
int keep_job(const Setup& setup, Lifeline& lifeline, os::RunFolder& run_folder,
             Publisher& publisher);

}  // namespace launch::agent
