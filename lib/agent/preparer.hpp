#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <thread>

#include "agent/setup.hpp"
#include "base/error.hpp"
#include "os/children.hpp"
#include "os/loop.hpp"
#include "output/relay.hpp"
#include "payload/payloads.hpp"

namespace launch::agent {

/// What must be done before this node asks for an attempt: the payloads are read, once, and the
/// health check passes, each time. The loop runs meanwhile, so signals and limits still hold.
class Preparer {
 public:
  Preparer(os::Loop& loop, os::Reaper& reaper, output::Relay& relay, const Setup& setup,
           payload::Payloads& payloads, os::Callback on_ready,
           std::function<void(const Error&)> on_error);
  Preparer(const Preparer&) = delete;
  Preparer& operator=(const Preparer&) = delete;
  ~Preparer();

  void start();

  /// Neither callback runs after this.
  void cancel();

 private:
  void load_payloads();
  void check_health();

  os::Loop& loop_;
  os::Reaper& reaper_;
  output::Relay& relay_;
  const Setup& setup_;
  payload::Payloads& payloads_;
  os::Callback on_ready_;
  std::function<void(const Error&)> on_error_;
  bool loaded_;
  bool cancelled_ = false;
  os::Pipe loader_alarm_;  ///< closing it ends the loader
  std::thread loader_;
  std::unique_ptr<os::Child> check_;
  os::Timer check_limit_;
};

}  // namespace launch::agent
