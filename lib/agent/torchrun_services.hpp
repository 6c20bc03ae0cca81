#pragma once

#include <functional>
#include <optional>
#include <string>

#include "agent/setup.hpp"
#include "inspect/file_timers.hpp"
#include "inspect/liveness.hpp"
#include "os/run_folder.hpp"

namespace launch::agent {

/// What torchrun's agent offers when a variable asks for it: file timers, and a liveness port.
struct TorchrunServices {
  using OnExpiry = std::function<void(pid_t, const std::string& scope)>;

  /// Throws Error.
  void open_timers(os::Loop& loop, const Setup& setup, os::RunFolder& folder, OnExpiry on_expiry);

  /// A port that cannot be had is a warning, as under torchrun.
  void open_liveness(os::Loop& loop, const Setup& setup, std::function<std::string()> phase);

  std::optional<inspect::FileTimers> timers;
  std::optional<inspect::Liveness> liveness;
};

}  // namespace launch::agent
