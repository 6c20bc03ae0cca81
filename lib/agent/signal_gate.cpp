#include "agent/signal_gate.hpp"

#include <unistd.h>

#include <cerrno>

namespace launch::agent {
namespace {

constexpr Duration kTwinWindow = 250ms;

}  // namespace

SignalGate::SignalGate(os::Loop& loop, const Lifeline& lifeline, bool scheduler_signals_ranks,
                       std::function<void(int)> on_signal)
    : loop_(loop),
      lifeline_(lifeline.socket.get()),
      scheduler_signals_ranks_(scheduler_signals_ranks),
      on_signal_(std::move(on_signal)),
      own_(lifeline.signals),
      lifeline_watch_(loop, lifeline_),
      own_watch_(loop, own_.fd()) {
  lifeline_watch_.when_readable([this] { read_lifeline(); });
  own_watch_.when_readable([this] { read_own(); });
}

void SignalGate::read_lifeline() {
  unsigned char signal = 0;
  const auto got = ::read(lifeline_, &signal, 1);
  if (got == 0 || (got < 0 && errno != EAGAIN)) return on_signal_(SIGKILL);
  lifeline_watch_.when_readable([this] { read_lifeline(); });
  if (got > 0) sight(signal, false);
}

void SignalGate::read_own() {
  own_watch_.when_readable([this] { read_own(); });
  // Each kind is pending once at most, so a storm of dying orphans cannot keep us here.
  for (int taken = 0; taken < 8; ++taken) {
    const auto signal = own_.take();
    if (!signal) return;
    sight(*signal, true);
  }
}

void SignalGate::sight(int signal, bool direct) {
  if (signal != SIGCHLD && signal != SIGCONT && signal != SIGTSTP) {
    const auto earlier = sightings_.find(signal);
    if (earlier != sightings_.end() && earlier->second.direct != direct &&
        !earlier->second.twinned && Clock::now() - earlier->second.time < 4 * kTwinWindow) {
      earlier->second.twinned = true;
      return;
    }
    sightings_[signal] = {Clock::now(), direct};
  }
  on_signal_(signal);
}

void SignalGate::pass_on(int signal, os::Callback send) {
  const auto sighting = sightings_.find(signal);
  if (!scheduler_signals_ranks_ || sighting == sightings_.end() ||
      Clock::now() - sighting->second.time > kTwinWindow) {
    return send();
  }
  const auto timer = delayed_.emplace(delayed_.end(), loop_);
  timer->start(kTwinWindow, [this, timer, signal, send = std::move(send)] {
    read_own();
    if (!sightings_[signal].twinned) send();
    delayed_.erase(timer);
  });
}

}  // namespace launch::agent
