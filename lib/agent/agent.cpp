#include "agent/agent.hpp"

#include <unistd.h>

#include <deque>

#include "agent/attempt.hpp"
#include "agent/ending.hpp"
#include "agent/parent_link.hpp"
#include "agent/preparer.hpp"
#include "agent/signal_gate.hpp"
#include "agent/torchrun_services.hpp"
#include "base/log.hpp"
#include "base/signal_names.hpp"
#include "base/text.hpp"
#include "cluster/cluster.hpp"
#include "ctl/responder.hpp"
#include "os/procfs.hpp"
#include "os/self.hpp"
#include "supervise/judge.hpp"
#include "supervise/supervisor.hpp"
#include "topology/cgroup.hpp"

namespace launch::agent {
namespace {

namespace action = supervise::action;
namespace event = supervise::event;
using supervise::Cause;
using supervise::Interruption;
using State = supervise::Supervisor::State;

constexpr Duration kLookEvery = 100ms;

class Agent final : public ctl::Subject {
 public:
  Agent(const Setup& setup, Lifeline& lifeline, os::RunFolder& run_folder, Publisher& publisher)
      : setup_(setup),
        spec_(setup.spec),
        lifeline_(lifeline),
        run_folder_(run_folder),
        publisher_(publisher),
        logs_(loop_, spec_.output, run_folder.path()),
        supervisor_(spec_.supervision, born_),
        tick_(loop_),
        gate_(loop_, lifeline, spec_.supervision.scheduler_signals_ranks,
              [this](int signal) { on_signal(signal); }),
        relay_(loop_, spec_.output, setup.rank_count(),
               !lookup_filled(setup.env, "NO_COLOR") && lookup(setup.env, "TERM") != "dumb",
               [this] {
                 interrupt({Cause::kConsoleClosed, exit_status::of_signal(SIGPIPE),
                            "stopped: the output has no reader"},
                           SIGTERM);
               }),
        store_(loop_, [this] { dispatch(event::RanksMet{}); }),
        payloads_(run_folder.path(), spec_.payloads.via_file,
                  [] { return topology::Memory(topology::cgroup_folders("memory")).available(); }),
        preparer_(
            loop_, reaper_, relay_, setup, payloads_, [this] { join(); },
            [this](const Error& error) { fail(error); }),
        stacks_(
            loop_, reaper_, [this] { return live_ranks(); }, setup.env, setup.command.path,
            run_folder.path()),
        hangs_(
            loop_, spec_.supervision, [this] { return live_ranks(); }, stacks_, responder_,
            [this](Interruption why) { interrupt(std::move(why), SIGTERM); }) {}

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

  std::vector<hang::LiveRank> live_ranks() const override {
    return attempt_ ? attempt_->live_ranks() : std::vector<hang::LiveRank>();
  }
  ctl::About about() const override {
    return {lifeline_.guard,
            membership_.run_id,
            spec_.program.name,
            phase(),
            static_cast<int>(live_ranks().size()),
            membership_.attempt,
            Clock::now() - born_};
  }
  supervise::Phase phase() const {
    return suspended_ ? supervise::Phase::kSuspended : supervise::phase_of(supervisor_.state());
  }

  void interrupt(Interruption why, int signal) override {
    if (supervisor_.state() == State::kDone) return ending_.interrupt(why);
    dispatch(event::Interrupted{std::move(why), signal});
  }

  void ask_others(const std::string& question, Duration limit, Answers done) override {
    cluster_ ? cluster_->ask_others(question, limit, std::move(done)) : done({});
  }

 private:
  void begin() {
    if (spec_.parent_fd) {
      const Interruption why = killed("the process that started launch is gone");
      parent_.emplace(loop_, *spec_.parent_fd,
                      [this, why](bool died) { died ? abandon(why) : interrupt(why, SIGKILL); });
    }
    services_.open_timers(loop_, setup_, run_folder_, [this](pid_t pid, const std::string& scope) {
      if (attempt_) attempt_->note_timer(pid, scope);
    });
    services_.open_liveness(loop_, setup_, [this] { return name_of(phase()); });
    if (setup_.command.is_python() || spec_.supervision.hang_timeout) hook_.emplace(run_folder_);
    if (spec_.preload.enabled) start_preload();
    // A short job does not pay for the thread.
    upkeep_.start(1s, [this] { run_folder_.start_upkeep(); });
    dispatch(event::Tick{});
    preparer_.start();
  }

  void start_preload() {
    preload::Job settings = preload_job(setup_);
    hook_->add_to(settings.env, setup_.env);
    settings.stdout_is_terminal = relay_.on_terminal(output::kStdout, {});
    settings.stderr_is_terminal = relay_.on_terminal(output::kStderr, {});
    preload_.emplace(loop_, settings);
  }

  void join() {
    open_cluster();
    cluster_->join();
  }

  void open_cluster() {
    if (!cluster_) {
      cluster_ = cluster::open_cluster(
          {loop_, spec_, setup_.env, setup_.rank_count(), store_, payloads_},
          {.on_world = [this](const job::Membership& membership) { on_world(membership); },
           .on_alarm =
               [this](int attempt, supervise::Alarm alarm) {
                 if (attempt != membership_.attempt) return;
                 attempt_ ? dispatch(event::Alarmed{alarm}) : early_alarms_.push_back(alarm);
               },
           .on_verdict = [this](const supervise::Verdict& verdict) { on_verdict(verdict); },
           .on_question = [this](const std::string& question,
                                 const auto& reply) { responder_.answer(question, reply); },
           .on_fatal = [this](const Error& error) { on_fatal(error); }});
    }
  }

  void on_world(const job::Membership& membership) {
    if (supervisor_.state() != State::kJoining) return;
    membership_ = membership;
    early_alarms_.clear();
    publisher_.set_run_id(membership.run_id);
    for (const auto& payload : payloads_.all()) {
      if (!payload.in_memory) run_folder_.keep_reachable(payload.path, payload.fd.get());
    }
    run_folder_.restore();
    logs_.begin_attempt(membership, setup_.rank_count(), [this] {
      preload_ ? preload_->when_ready([this] { start_attempt(); }) : start_attempt();
    });
  }

  void start_attempt() {
    if (supervisor_.state() != State::kJoining) return;
    Environment variables = payloads_.variables();
    if (services_.timers) variables["TORCHELASTIC_TIMER_FILE"] = services_.timers->path();
    attempt_.emplace(Attempt::Surroundings{setup_, loop_, reaper_, relay_, logs_, run_folder_,
                                           hook_ ? &*hook_ : nullptr,
                                           preload_ ? &*preload_ : nullptr, std::move(variables)},
                     membership_, [this](supervise::Fate fate) {
                       events_.emplace_back(event::RankExited{fate});
                     });
    dispatch(event::Started{setup_.rank_count()});
    // We cannot see who connects to another's store.
    if (spec_.rendezvous.store == job::StoreHost::kRank0) dispatch(event::RanksMet{});
    payloads_.check_unchanged();
    attempt_->start();
    if (parent_) parent_->tell_started(membership_.attempt, attempt_->pids());
    hangs_.ranks_started();
    if (suspended_) on_signal(SIGTSTP);
    for (const auto alarm : std::exchange(early_alarms_, {})) dispatch(event::Alarmed{alarm});
  }

  void on_verdict(const supervise::Verdict& verdict) {
    if (supervisor_.state() == State::kDone) return;
    publisher_.record(verdict);
    dispatch(event::Judged{verdict.restart, verdict.delay});
  }

  void on_fatal(const Error& error) {
    cut_off_ = true;
    const Interruption why{Cause::kLauncherError, error.status(), error.what()};
    supervisor_.has_attempt() ? dispatch(event::Interrupted{.why = why, .peers_lost = true})
                              : interrupt(why, SIGKILL);
  }

  void fail(const Error& error) {
    interrupt({Cause::kLauncherError, error.status(), error.what()}, SIGKILL);
  }

  void recover(const Error& error) {
    dispatching_ = false;
    if (supervisor_.state() != State::kDone) return loop_.post([this, error] { fail(error); });
    ending_.abandon(error);
  }

  static Interruption killed(const char* why) {
    return {Cause::kSignal, exit_status::of_signal(SIGKILL), why};
  }

  void abandon(const Interruption& why) {
    supervisor_.state() == State::kDone ? ending_.interrupt(why) : dispatch(event::Abandoned{why});
  }

  void on_signal(int signal) {
    if (signal == SIGCHLD) {
      // All that have died are reaped first, so that none of them passes for one that we stopped.
      reaper_.reap();
      dispatch(event::Tick{});
    } else if (signal == SIGKILL) {
      abandon(killed("launch was killed"));
    } else if (spec_.supervision.stop_signals.contains(signal)) {
      signalled_ = true;
      interrupt(
          {Cause::kSignal, exit_status::of_signal(signal), "stopped by " + signal_name(signal)},
          signal);
    } else if (signal == SIGTSTP || signal == SIGCONT) {
      set_suspended(signal == SIGTSTP);
    } else if (signal == SIGWINCH) {
      relay_.fit_terminals();
      if (attempt_) attempt_->signal(signal);
    } else {
      pass_on(signal, &Attempt::notify);
    }
  }

  void pass_on(int signal, void (Attempt::*send)(int) const) {
    gate_.pass_on(signal, [this, signal, send, attempt = membership_.attempt] {
      if (attempt_ && attempt == membership_.attempt) (*attempt_.*send)(signal);
    });
  }

  void set_suspended(bool suspended) {
    hangs_.set_paused(suspended);
    if (services_.timers) services_.timers->set_paused(suspended);
    if (!suspended && !suspended_) return;
    suspended_ = suspended;
    // Ranks have no controlling terminal, and so would not heed SIGTSTP.
    const int signal = suspended ? SIGSTOP : SIGCONT;
    if (attempt_) attempt_->signal(signal);
    for (const pid_t pid : os::descendants_of(::getpid(), spared()))
      os::signal_descendant(pid, signal);
    suspended ? dispatch(event::Suspended{}) : dispatch(event::Resumed{});
  }

  std::vector<pid_t> spared() const { return preload_ ? preload_->pids() : std::vector<pid_t>(); }

  // Actions may raise further events, which wait their turn.
  void dispatch(supervise::Event event) {
    events_.push_back(std::move(event));
    if (std::exchange(dispatching_, true)) return;
    while (!events_.empty()) {
      const supervise::Event next = std::move(events_.front());
      events_.pop_front();
      for (const auto& action : supervisor_.handle(next, Clock::now())) {
        std::visit([this](const auto& wanted) { perform(wanted); }, action);
      }
      if (events_.empty()) look_at_processes();
    }
    dispatching_ = false;
    if (supervisor_.state() == State::kDone) return;
    const auto deadline = supervisor_.deadline();
    deadline ? tick_.start_at(*deadline, [this] { dispatch(event::Tick{}); }) : tick_.cancel();
  }

  void look_at_processes() {
    const State state = supervisor_.state();
    if (state != State::kRunning) hangs_.stop_watching();
    if (!supervisor_.ending()) return next_look_.cancel();
    Leftovers& leftovers = attempt_->leftovers();
    // Only our own children tell us of their exit.
    if (!next_look_.pending()) {
      relay_.make_room_for_last_words();
      leftovers.end_idle_workers();
      leftovers.resume_wrappers();
      next_look_.start(kLookEvery, [this] { dispatch(event::Tick{}); });
    }
    if (state == State::kKilling) {
      const bool gone = !leftovers.sweep() && attempt_->ranks_gone();
      const bool read = attempt_->read_error_files([this] { dispatch(event::Tick{}); });
      if (gone && read) events_.emplace_back(event::Cleared{});
    } else if (state == State::kLingering || state == State::kDismissing) {
      if (!leftovers.helpers_left()) events_.emplace_back(event::HelpersGone{});
    } else if (state != State::kFailing && attempt_->ranks_gone() && !leftovers.trainers_left()) {
      events_.emplace_back(event::TrainersGone{});
    }
  }

  void perform(const action::Join& /*join*/) { preparer_.start(); }
  void perform(const action::Raise& raise) {
    tell_others(
        [this, attempt = membership_.attempt, raise] { cluster_->raise(attempt, raise.alarm); });
  }
  void perform(const action::Note& note) {
    if (supervise::is_impatient(note.why.cause)) ending_.hurry();
    attempt_->note(note.why);
  }
  void perform(const action::Forward& forward) { cluster_->tell(forward.why); }

  // A scheduler's signal is on its way to the other nodes too, and ours must not overtake it.
  void tell_others(os::Callback tell) {
    const bool wait = signalled_ && spec_.supervision.scheduler_signals_ranks;
    wait ? signal_skew_.start(cluster::kSignalSkew, std::move(tell)) : tell();
  }

  void perform(const action::LookAtSurvivors& /*look*/) {
    events_.emplace_back(event::Survivors{attempt_->survivors_may_end_alone()});
  }

  void perform(const action::SayWaiting& waiting) {
    const std::string awaited = attempt_->describe_awaited();
    if (awaited.empty()) return;
    log::say("waiting up to {} ({}) for {} to finish", format_duration(waiting.limit),
             waiting.option, awaited);
  }

  void perform(const action::SignalTrainers& stop) {
    attempt_->begin_stop(stop.signal);
    pass_on(stop.signal, &Attempt::signal_trainers);
    if (suspended_) set_suspended(false);
  }

  void perform(const action::KillTrainers& /*kill*/) {
    attempt_->begin_stop(SIGKILL);
    attempt_->leftovers().kill_trainers();
  }

  void perform(const action::DismissHelpers& /*dismiss*/) {
    attempt_->leftovers().dismiss_helpers();
    outlasted_linger_ = true;
  }

  void perform(const action::KillAll& /*kill*/) {
    attempt_->begin_stop(SIGKILL);
    attempt_->leftovers().kill_all();
  }

  void perform(const action::Report& report) {
    if (report.stuck) note_stuck();
    hangs_.ranks_ended();
    supervise::NodeResult result = attempt_->result();
    attempt_.reset();
    relay_.close_all();
    const bool outlasted = std::exchange(outlasted_linger_, false);
    if (!result.killed.empty()) log::say_line(report::killed_line(result.killed, outlasted));
    if (services_.timers) services_.timers->clear();
    lifeline_.terminal.restore();
    if (!cut_off_) return cluster_->finish(std::move(result));
    on_verdict(supervise::judge({std::move(result)}, {}, {membership_.restarts}));
  }

  void note_stuck() {
    const std::vector<pid_t> stuck = attempt_->leftovers().give_up();
    if (stuck.empty() && attempt_->ranks_gone()) return;
    const std::string message =
        sformat("pid {} on {} did not die of SIGKILL; it may be stuck in the kernel",
                shorten(format_ranges(stuck), 60), os::host_name());
    log::say_line(message);
    attempt_->note({Cause::kLauncherError, exit_status::kLauncher,
                    "processes are left that could not be killed"});
    stuck_ = true;
  }

  void perform(const action::Exit& exit) {
    preparer_.cancel();
    upkeep_.cancel();
    signal_skew_.cancel();
    hangs_.ranks_ended();
    attempt_.reset();
    preload_.reset();
    os::kill_children_and_wait(stuck_ ? Duration(10ms) : supervise::Supervisor::kKillLimit);
    relay_.close_all();
    if (exit.why) publisher_.overrule(*exit.why);
    ending_.publish(membership_.launcher == 0 || cut_off_);
    tick_.cancel();
    const auto limit = spec_.supervision.timeout;
    if (limit && born_ + *limit <= Clock::now()) {
      ending_.hurry();
    } else if (limit) {
      tick_.start_at(born_ + *limit, [this] {
        interrupt({Cause::kTimeout, exit_status::kTimeLimit, "--timeout ran out"}, SIGTERM);
      });
    }
    try {
      // A node that never got as far as joining still owes the others its reason.
      if (cluster::spans_nodes(spec_.rendezvous)) open_cluster();
    } catch (const Error& error) {
      log::debug("cannot tell the other nodes: {}", error.what());
    }
    if (!cluster_) return ending_.flush();
    if (exit.why) cluster_->excuse(*exit.why);
    cluster_->leave([this] { ending_.flush(); });
  }

  const Setup& setup_;
  const job::JobSpec& spec_;
  Lifeline& lifeline_;
  os::RunFolder& run_folder_;
  Publisher& publisher_;
  TimePoint born_ = Clock::now();
  os::Loop loop_;
  LogFolders logs_;
  os::Reaper reaper_;
  supervise::Supervisor supervisor_;
  os::Timer tick_;
  os::Timer next_look_{loop_};
  os::Timer upkeep_{loop_};
  os::Timer signal_skew_{loop_};
  SignalGate gate_;
  output::Relay relay_;
  Ending ending_{loop_, relay_, publisher_};
  store::Server store_;
  payload::Payloads payloads_;
  Preparer preparer_;
  hang::StackCollector stacks_;
  ctl::Responder responder_{loop_, *this, hangs_};
  hang::Detector hangs_;
  std::optional<ParentLink> parent_;
  TorchrunServices services_;
  std::optional<hang::StackHook> hook_;
  std::optional<preload::ForkServer> preload_;
  std::unique_ptr<cluster::Cluster> cluster_;
  std::optional<Attempt> attempt_;
  job::Membership membership_;
  std::deque<supervise::Event> events_;
  std::vector<supervise::Alarm> early_alarms_;  ///< came before the ranks could be started
  bool dispatching_ = false;
  bool suspended_ = false;
  bool signalled_ = false;
  bool cut_off_ = false;  ///< no verdict will come from the cluster
  bool stuck_ = false;
  bool outlasted_linger_ = false;
};

}  // namespace

int keep_job(const Setup& setup, Lifeline& lifeline, os::RunFolder& run_folder,
             Publisher& publisher) {
  os::become_subreaper();
  return Agent(setup, lifeline, run_folder, publisher).run();
}

}  // namespace launch::agent
