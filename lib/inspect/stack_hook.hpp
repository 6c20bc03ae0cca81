#pragma once

#include <csignal>
#include <string>

#include "base/environment.hpp"

namespace launch::inspect {

/// On this signal, a Python process with the hook writes its stack to standard error.
inline int stack_signal() {
  return SIGRTMAX - 3;
}

/// A sitecustomize that registers faulthandler, in a folder of its own.
class StackHook {
 public:
  /// Writes it below `run_folder`. Where that fails, ranks simply go without.
  explicit StackHook(const std::string& run_folder);

  /// Adds to `set` the PYTHONPATH that brings the hook in. The hook takes itself out again.
  void add_to(Environment& set, const Environment& inherited) const;

 private:
  std::string folder_;
};

}  // namespace launch::inspect
