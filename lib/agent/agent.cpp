#include "agent/agent.hpp"

#include <algorithm>
#include <list>

#include "agent/ending.hpp"
#include "agent/local_group.hpp"
#include "agent/parent_link.hpp"
#include "agent/torchrun_services.hpp"
#include "base/log.hpp"
#include "ctl/responder.hpp"
#include "job/shown.hpp"
#include "supervise/judge.hpp"
#include "supervise/signals.hpp"
#include "topology/cgroup.hpp"

namespace launch::agent {
namespace {

namespace fact = supervise::fact;
using supervise::Cause;
using supervise::Event;
using supervise::Interruption;
using supervise::Meaning;

Interruption killed(const char* why) {
  return {Cause::kSignal, exit_status::of_signal(SIGKILL), why};
}

std::uint64_t free_memory() {
  return topology::Memory(topology::cgroup_folders("memory")).available();
}

class Agent final : public ctl::Subject, public history::Subject {
 public:
  Agent(const Setup& setup, Lifeline& lifeline, os::RunFolder& run_folder, Reporter& reporter,
        history::Messages& messages)
      : setup_(setup),
        lifeline_(lifeline),
        run_folder_(run_folder),
        reporter_(reporter),
        gate_(loop_, lifeline, setup.spec.supervision.scheduler_signals_ranks,
              [this](int signal) { on_signal(signal); }),
        relay_(loop_, setup.spec.output, setup.rank_count(),
               !lookup_filled(setup.env, "NO_COLOR") && lookup(setup.env, "TERM") != "dumb",
               [this] {
                 interrupt({Cause::kConsoleClosed, exit_status::of_signal(SIGPIPE),
                            "stopped: the output has no reader"},
                           SIGTERM);
               }),
        recorder_(loop_, setup.spec, setup.env, messages, *this),
        ending_(loop_, relay_, reporter, recorder_),
        stacks_(
            loop_, reaper_, [this] { return live_ranks(); }, setup.env, setup.command.path,
            setup.spec.supervision.inspect),
        hangs_(
            loop_, setup.spec.supervision, [this] { return live_ranks(); }, stacks_, responder_,
            [this](Interruption why) { interrupt(std::move(why), SIGTERM); },
            [this] { groups_.front().group.on_first_heartbeat(); }) {
    auto payloads = std::make_shared<payload::Payloads>(run_folder.path(),
                                                        setup.spec.payloads.via_file, free_memory);
    groups_.emplace_back(ProcessRunner::Surroundings{loop_, reaper_, relay_, gate_, stacks_,
                                                     run_folder, payloads, variables_},
                         setup, events_, [this](const std::string& question, const auto& reply) {
                           responder_.answer(question, reply);
                         });
    reporter.follow(events_);
    recorder_.follow(events_);
    hangs_.follow(events_);
    services_.follow(events_);
    follow_events();
  }

  int run() {
    loop_.post([this] { begin(); });
    while (!ending_.over()) {
      try {
        loop_.run();
      } catch (const Error& error) {
        recover(error);
      } catch (const std::exception& error) {
        recover(launcher_error("cannot go on: {}", error.what()));
      }
    }
    return ending_.status();
  }

  // For `launch ctl`. The first group stands for the job.

  ctl::About about() const override {
    const job::Membership& membership = groups_.front().group.membership();
    return {lifeline_.guard,
            membership.run_id,
            setup_.spec.program.name,
            phase_,
            static_cast<int>(live_ranks().size()),
            membership.attempt,
            Clock::now() - born_,
            job::name_of(setup_.spec)};
  }

  std::vector<hang::LiveRank> live_ranks() const override {
    std::vector<hang::LiveRank> all;
    for (const auto& local : groups_)
      std::ranges::move(local.runner.live_ranks(), std::back_inserter(all));
    return all;
  }

  void ask_others(const std::string& question, Duration limit, Answers done) override {
    cluster::Cluster* cluster = groups_.front().group.cluster();
    cluster != nullptr ? cluster->ask_others(question, limit, std::move(done)) : done({});
  }

  void interrupt(Interruption why, int signal) override {
    if (all_ended()) return ending_.interrupt(why);
    for (auto& local : groups_) local.group.interrupt(why, signal);
  }

  // For the record.

  history::Start start() const override { return {reporter_.started(), reporter_.started_at()}; }
  report::Outcome outcome() const override { return reporter_.outcome(); }
  bool meets_others() const override { return cluster::spans_nodes(setup_.spec.rendezvous); }
  std::optional<std::string> folder_in_log_dir() const override {
    return groups_.front().runner.folder_in_log_dir();
  }
  void ask_memory(OnMemory done) override { responder_.ask_memory(std::move(done)); }

 private:
  ctl::Vitals vitals() {
    ctl::Vitals now{phase_, groups_.front().group.membership().attempt, reporter_.restarts()};
    if (phase_ == supervise::Phase::kRunning)
      now.since_progress = hangs_.silence().value_or(Clock::now() - ranks_started_);
    return now;
  }

  void follow_events() {
    events_.subscribe([this](const Event& event) {
      if (const auto line = report::console_line(event, setup_.spec)) log::say_line(*line);
    });
    events_.on<fact::PhaseChanged>(
        [this](const auto& changed, const Event&) { phase_ = changed.phase; });
    events_.on<fact::AllRanksStarted>([this](const auto& started, const Event& event) {
      ranks_started_ = event.moment;
      if (parent_) parent_->tell_started(event.attempt, started.pids);
    });
    events_.on<fact::Interrupted>([this](const auto& interrupted, const Event&) {
      if (supervise::is_impatient(interrupted.why.cause)) ending_.hurry();
    });
    events_.on<fact::AttemptEnded>(
        [this](const auto&, const Event&) { lifeline_.terminal.restore(); });
    events_.on<fact::GroupEnded>([this](const auto& ended, const Event&) {
      if (all_ended()) end_job(ended.speaks_for_job);
    });
    events_.on<fact::GroupLeft>([this](const auto&, const Event&) {
      if (++groups_left_ == groups_.size()) ending_.flush();
    });
  }

  // On the loop, so that an error in here ends the job in the same way as any other.
  void begin() {
    if (setup_.spec.parent_fd) {
      const Interruption why = killed("the process that started launch is gone");
      parent_.emplace(loop_, *setup_.spec.parent_fd,
                      [this, why](bool died) { died ? abandon(why) : interrupt(why, SIGKILL); });
    }
    services_.open_timers(loop_, setup_, run_folder_, [this](pid_t pid, const std::string& scope) {
      for (auto& local : groups_) local.runner.note_timer(pid, scope);
    });
    if (services_.timers) variables_["TORCHELASTIC_TIMER_FILE"] = services_.timers->path();
    services_.open_liveness(loop_, setup_, [this] { return vitals(); });
    // A short job does not pay for the thread.
    upkeep_.start(1s, [this] { run_folder_.start_upkeep(); });
    for (auto& local : groups_) local.group.begin();
  }

  void on_signal(int signal) {
    const Meaning meaning = supervise::meaning_of(signal, setup_.spec.supervision);
    if (meaning == Meaning::kStop) return interrupt(supervise::stopped_by(signal), signal);
    if (meaning == Meaning::kLauncherKilled) return abandon(killed("launch was killed"));
    // All that have died are reaped first, so that none of them passes for one that we stopped.
    if (meaning == Meaning::kChildEnded) reaper_.reap();
    if (meaning == Meaning::kResize) relay_.fit_terminals();
    for (auto& local : groups_) {
      if (meaning == Meaning::kChildEnded) {
        local.group.on_change();
      } else if (meaning == Meaning::kSuspend || meaning == Meaning::kResume) {
        local.group.set_suspended(meaning == Meaning::kSuspend);
      } else {
        local.group.pass_on(signal);
      }
    }
  }

  void abandon(const Interruption& why) {
    if (all_ended()) return ending_.interrupt(why);
    for (auto& local : groups_) local.group.abandon(why);
  }

  void recover(const Error& error) {
    if (all_ended()) return ending_.abandon(error);
    loop_.post([this, error] {
      interrupt({Cause::kLauncherError, error.status(), error.what()}, SIGKILL);
    });
  }

  bool all_ended() const {
    return std::ranges::all_of(groups_, [](const auto& local) { return local.group.ended(); });
  }

  void end_job(bool speaks_for_job) {
    upkeep_.cancel();
    // No rank is left to supervise, so the loop may wait for what a health check or --preload left.
    const bool hopeless =
        std::ranges::any_of(groups_, [](const auto& local) { return local.runner.gave_up(); });
    os::kill_children_and_wait(hopeless ? Duration(10ms) : supervise::Supervisor::kKillLimit);
    const auto limit = setup_.spec.supervision.timeout;
    ending_.publish(speaks_for_job, limit ? std::optional(born_ + *limit) : std::nullopt);
  }

  const Setup& setup_;
  Lifeline& lifeline_;
  os::RunFolder& run_folder_;
  const Reporter& reporter_;
  const TimePoint born_ = Clock::now();
  os::Loop loop_;
  os::Reaper reaper_;
  os::Timer upkeep_{loop_};
  SignalGate gate_;
  output::Relay relay_;
  Environment variables_;  ///< for every rank
  supervise::EventStream events_;

  // Those that follow the events.
  history::Recorder recorder_;
  Ending ending_;
  hang::StackCollector stacks_;
  ctl::Responder responder_{loop_, *this, hangs_};
  hang::Detector hangs_;
  TorchrunServices services_;
  std::optional<ParentLink> parent_;
  supervise::Phase phase_ = supervise::Phase::kStarting;
  TimePoint ranks_started_;

  std::list<LocalGroup> groups_;
  std::size_t groups_left_ = 0;  ///< have said farewell to the other nodes
};

}  // namespace

int keep_job(const Setup& setup, Lifeline& lifeline, os::RunFolder& run_folder, Reporter& reporter,
             history::Messages& messages) {
  os::become_subreaper();
  os::reserve_descriptors(static_cast<int>(descriptors_needed(setup)) - 1);
  return Agent(setup, lifeline, run_folder, reporter, messages).run();
}

}  // namespace launch::agent
