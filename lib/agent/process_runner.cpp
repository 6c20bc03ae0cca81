#include "agent/process_runner.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/invariant.hpp"
#include "os/procfs.hpp"

namespace launch::agent {

ProcessRunner::ProcessRunner(Surroundings surroundings, const Setup& setup)
    : with_(std::move(surroundings)),
      setup_(setup),
      folders_(with_.loop, setup, with_.run_folder, with_.payloads),
      readiness_(
          with_.loop, with_.reaper, with_.relay, setup, with_.payloads,
          [this] { listener_->on_ready(); },
          [this](const Error& error) { listener_->on_error(error); }) {
  const job::SupervisionSpec& spec = setup.spec.supervision;
  if (spec.inspect && (setup.command.is_python() || spec.hang_timeout))
    hook_.emplace(with_.run_folder);
}

void ProcessRunner::open(Listener& listener) {
  listener_ = &listener;
  if (setup_.spec.preload.enabled) start_preload();
}

void ProcessRunner::start_preload() {
  preload::Job job = preload_job(setup_);
  if (hook_) hook_->add_to(job.env, setup_.env);
  job.stdout_is_terminal = with_.relay.on_terminal(output::kStdout, {});
  job.stderr_is_terminal = with_.relay.on_terminal(output::kStderr, {});
  preload_.emplace(with_.loop, job);
}

Attempt& ProcessRunner::attempt() const {
  ensure(attempt_ != nullptr, "ranks are asked about only during an attempt");
  return *attempt_;
}

void ProcessRunner::arrange(const job::Membership& membership) {
  ensure(attempt_ == nullptr, "a group has one attempt at a time");
  Environment variables = with_.payloads->variables();
  variables.insert(with_.variables.begin(), with_.variables.end());
  attempt_ = std::make_shared<Attempt>(
      Attempt::Surroundings{setup_, with_.loop, with_.reaper, with_.relay, folders_,
                            hook_ ? &*hook_ : nullptr, preload_ ? &*preload_ : nullptr,
                            std::move(variables)},
      membership, [this](const supervise::RankResult& rank) { listener_->on_rank_ended(rank); });
  // The attempt may be over before either of these is.
  folders_.make(membership, [this, meant = std::weak_ptr(attempt_)](const auto& error) {
    if (meant.expired()) return;
    if (error) return listener_->on_error(*error);
    if (!preload_) return listener_->on_arranged();
    preload_->when_ready([this, meant] {
      if (!meant.expired()) listener_->on_arranged();
    });
  });
}

void ProcessRunner::start_ranks() {
  attempt().start([this](const std::optional<Error>& error) { on_batch_done(error); });
}

void ProcessRunner::on_batch_done(const std::optional<Error>& error) {
  std::vector<StartedRank> started;
  for (const auto& rank : live_ranks()) started.push_back({rank.rank, rank.pid});
  listener_->on_started(started);
  with_.reaper.reap();
  error ? listener_->on_error(*error) : listener_->on_change();
}

void ProcessRunner::through_gate(int signal, void (Attempt::*send)(int) const) {
  with_.gate.pass_on(signal, [signal, send, meant = std::weak_ptr(attempt_)] {
    if (const auto attempt = meant.lock()) (*attempt.*send)(signal);
  });
}

void ProcessRunner::question_survivors() {
  with_.stacks.collect([meant = std::weak_ptr(attempt_)](const auto& stacks) {
    if (const auto attempt = meant.lock()) attempt->note_stacks(stacks);
  });
}

void ProcessRunner::signal_trainers(int signal) {
  attempt().begin_stop(signal);
  through_gate(signal, &Attempt::signal_trainers);
}

void ProcessRunner::kill_trainers() {
  attempt().begin_stop(SIGKILL);
  attempt().leftovers().kill_trainers();
}

void ProcessRunner::kill_all() {
  attempt().begin_stop(SIGKILL);
  attempt().leftovers().kill_all();
}

void ProcessRunner::tend() {
  with_.relay.make_room_for_last_words(setup_.spec.role);
  attempt().leftovers().end_idle_workers();
  attempt().leftovers().resume_wrappers();
}

bool ProcessRunner::trainers_left() const {
  return !attempt().ranks_gone() || attempt().leftovers().trainers_left();
}

bool ProcessRunner::clear_up() {
  const bool others_left = attempt().leftovers().sweep();
  if (attempt().starting()) return false;
  const bool read = attempt().read_error_files([this] { listener_->on_change(); });
  return !others_left && attempt().ranks_gone() && read;
}

std::vector<int> ProcessRunner::give_up() {
  std::vector<int> stuck = attempt().leftovers().give_up();
  for (const auto& rank : live_ranks()) {
    if (!rank.status && std::ranges::count(stuck, rank.pid) == 0) stuck.push_back(rank.pid);
  }
  gave_up_ |= !stuck.empty();
  return stuck;
}

supervise::NodeResult ProcessRunner::end_attempt() {
  supervise::NodeResult result = attempt().result();
  attempt_.reset();
  with_.relay.close(setup_.spec.role);
  return result;
}

void ProcessRunner::pass_on(int signal) {
  if (signal != SIGWINCH) return through_gate(signal, &Attempt::notify);
  if (attempt_) attempt_->signal(signal);
}

// Ranks have no controlling terminal, and so would not heed SIGTSTP.
void ProcessRunner::set_suspended(bool suspended) {
  const int signal = suspended ? SIGSTOP : SIGCONT;
  if (attempt_) attempt_->signal(signal);
  const auto spared = preload_ ? preload_->pids() : std::vector<pid_t>();
  for (const pid_t pid : os::descendants_of(::getpid(), spared)) os::signal_descendant(pid, signal);
}

void ProcessRunner::close() {
  readiness_.cancel();
  attempt_.reset();
  preload_.reset();
  with_.relay.close(setup_.spec.role);
}

std::vector<hang::LiveRank> ProcessRunner::live_ranks() const {
  return attempt_ ? attempt_->live_ranks() : std::vector<hang::LiveRank>();
}

void ProcessRunner::note_timer(pid_t pid, const std::string& scope) {
  if (attempt_) attempt_->note_timer(pid, scope);
}

}  // namespace launch::agent
