#include "agent/attempt.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "os/files.hpp"
#include "os/self.hpp"
#include "os/wrappers.hpp"
#include "topology/cgroup.hpp"

namespace launch::agent {
namespace {

constexpr std::size_t kLastLines = 20;
// An error older than this was one that the rank logged and lived with.
constexpr double kStaleComplaintSeconds = 120;
// When thousands of ranks fail, only the first few can be the cause.
constexpr std::size_t kMostWitnesses = 32;

}  // namespace

Attempt::Attempt(Surroundings surroundings, job::Membership membership,
                 std::function<void(supervise::Fate)> on_exit)
    : with_(std::move(surroundings)),
      membership_(std::move(membership)),
      on_exit_(std::move(on_exit)),
      host_(os::host_name()),
      leftovers_([this] {
        return with_.preload != nullptr ? with_.preload->pids() : std::vector<pid_t>();
      }) {}

Attempt::~Attempt() {
  for (const auto& rank : ranks_) {
    if (rank.live.pid != 0 && !rank.live.status) with_.reaper.forget(rank.live.pid);
  }
}

void Attempt::start() {
  const Setup& setup = with_.setup;
  no_input_ = os::open_file("/dev/null", O_RDONLY);
  ranks_.reserve(setup.placement.seats.size());  // callbacks hold references
  plan::Plan plan =
      plan::make_plan(setup.spec, setup.command, setup.placement, membership_, setup.env,
                      [this](int local_rank) { return file_variables(local_rank); });
  std::vector<output::WriteEnds> ends(ranks_.size());
  const auto launch_of = [&](int local_rank, bool hooked) {
    os::Launch launch =
        prepare(plan.ranks.at(local_rank), ranks_.at(local_rank), ends.at(local_rank), hooked);
    launch.argv = plan.argv(local_rank);
    return launch;
  };
  const int count = static_cast<int>(ranks_.size());
  std::optional<std::vector<pid_t>> forked;
  if (with_.preload != nullptr)
    forked = with_.preload->fork_ranks(count, [&](int i) { return launch_of(i, false); });
  for (int i = 0; i < count; ++i) {
    adopt(ranks_[i], forked ? forked->at(i) : os::spawn(launch_of(i, true)));
    ends[i] = {};
  }
  // After the ranks, which need not wait for it.
  memory_.emplace(topology::cgroup_folders("memory"));
  memory_kills_ = memory_->kills();
}

Environment Attempt::file_variables(int local_rank) {
  Rank& rank = ranks_.emplace_back();
  Environment variables = with_.variables;
  variables["TORCHELASTIC_ERROR_FILE"] = rank.error_file = with_.logs.error_file(local_rank);
  if (with_.setup.spec.supervision.hang_timeout) {
    rank.live.heartbeat_file = with_.run_folder.keep_file(sformat("heartbeat_{}", local_rank), "");
    variables["LAUNCH_HEARTBEAT"] = rank.live.heartbeat_file;
  }
  return variables;
}

os::Launch Attempt::prepare(plan::RankPlan& plan, Rank& rank, output::WriteEnds& ends,
                            bool hooked) {
  const Setup& setup = with_.setup;
  const int local_rank = plan.seat.local_rank;
  if (rank.live.output.out == nullptr) {
    const output::RankName name{plan.rank, local_rank, membership_.world_size, setup.spec.role,
                                host_};
    rank.live.output = with_.relay.open(name, with_.logs.attempt_folder(), ends);
    rank.live.rank = plan.rank;
    rank.live.cpus = plan.seat.cpus;
    rank.live.gpus = plan.seat.gpus;
    rank.result = {.rank = plan.rank,
                   .local_rank = local_rank,
                   .host = host_,
                   .log_folder = with_.logs.lasting_folder(local_rank)};
  }
  if (hooked && with_.hook != nullptr) with_.hook->add_to(plan.env, setup.env);
  return {.path = setup.command.path,
          .env = plan::merge_environment(setup.env, plan.env),
          .stdin_fd = setup.spec.output.stdin_rank == plan.rank ? STDIN_FILENO : no_input_.get(),
          .stdout_fd = ends.out.get(),
          .stderr_fd = ends.stderr_fd(),
          .kept_fds = setup.spec.passed_fds,
          .cpus = plan.seat.cpus,
          .cpus_required = setup.placement.cpus_required};
}

void Attempt::adopt(Rank& rank, pid_t pid) {
  rank.live.pid = rank.result.pid = pid;
  rank.result.started_at = wall_time();
  ++running_;
  leftovers_.add_rank(pid);
  with_.reaper.watch(pid, [this, &rank](const os::Exit& exit) { on_exit(rank, exit); });
  if (with_.setup.spec.log_events) log::say("rank {} started, with pid {}", rank.live.rank, pid);
}

void Attempt::on_exit(Rank& rank, const os::Exit& exit) {
  --running_;
  auto& result = rank.result;
  rank.live.status = result.status = exit.status();
  result.signal = exit.signal;
  result.killed_by_us = result.told_to_stop && signals_sent_.contains(exit.signal);
  result.ended_at = wall_time();
  result.peak_memory = exit.peak_memory;
  if (with_.setup.spec.log_events)
    log::say("rank {} ended, with status {}", result.rank, exit.status());
  const bool fell = exit.status() != 0 && !result.told_to_stop;
  const bool said_all =
      fell && (++fallen_ > kMostWitnesses || !leftovers_.passes_on_output(result.pid));
  if (fell || result.told_to_stop) gather_evidence(rank);
  if (said_all) rank.last_words = rank.tail();
  on_exit_(supervise::fate_of(result));
}

void Attempt::gather_evidence(Rank& rank) {
  auto& result = rank.result;
  rank.live.output.out->drain();
  rank.live.output.err->drain();
  result.complaint = complaint_of(rank);
  result.wanted_input = with_.setup.spec.output.stdin_rank != result.rank &&
                        supervise::ran_out_of_input(rank.tail().text(), result.complaint);
  // A shell passes its child's SIGKILL on as 137, and a DataLoader as an exception.
  const bool killed = result.status == exit_status::of_signal(SIGKILL) ||
                      (result.complaint && contains(result.complaint->message, "signal: Killed"));
  if (killed && !result.killed_by_us && memory_ && memory_->kills() > memory_kills_) {
    result.out_of_memory = memory_->describe_limit();
  }
}

std::optional<supervise::Complaint> Attempt::complaint_of(const Rank& rank) const {
  std::optional<supervise::Complaint> complaint;
  const output::Tail tail = rank.tail();  // a wrapper may have joined the two streams
  if (auto found = supervise::find_complaint(tail.text())) {
    complaint = std::move(found->complaint);
    complaint->time = tail.time_at(found->offset);
  }
  if (auto recorded = error_files_.complaint_of(rank.result.local_rank)) {
    if (complaint && complaint->time > recorded->time - 2)
      recorded->about_peer |= complaint->about_peer && !complaint->vague;
    complaint = std::move(recorded);
  } else if (complaint && wall_time() - complaint->time > kStaleComplaintSeconds) {
    return std::nullopt;
  }
  // What a rank says once it has been signalled is an effect, not a cause.
  if (complaint && rank.result.told_to_stop && complaint->time > *stopped_at_) return std::nullopt;
  return complaint;
}

bool Attempt::read_error_files(const os::Callback& done) {
  if (!error_files_.begun()) {
    std::map<int, std::string> paths;
    for (const auto& rank : ranks_) {
      if (rank.live.pid != 0 && (rank.live.status != 0 || rank.result.told_to_stop))
        paths[rank.result.local_rank] = rank.error_file;
    }
    error_files_.read(paths, done);
  }
  return error_files_.ended();
}

bool Attempt::survivors_may_end_alone() {
  for (const auto& rank : ranks_) {
    if (rank.live.pid == 0 || rank.live.status) continue;
    rank.live.output.out->drain();
    rank.live.output.err->drain();
    if (complaint_of(rank)) return true;
  }
  return leftovers_.any_connected();
}

void Attempt::begin_stop(int signal) {
  signals_sent_.insert(signal);
  if (stopped_at_) return;
  std::vector<pid_t> running;
  std::vector<pid_t> signalled;
  for (auto& rank : ranks_) {
    if (rank.live.status == exit_status::of_signal(signal)) signalled.push_back(rank.live.pid);
    if (rank.live.pid == 0 || rank.live.status) continue;
    // So that what it has already said is dated before the stop.
    rank.live.output.out->drain();
    rank.live.output.err->drain();
    rank.result.told_to_stop = true;
    running.push_back(rank.live.pid);
  }
  stopped_at_ = wall_time();
  if (signal != SIGKILL) leftovers_.aim(signal, running, signalled, membership_.master_port);
}

void Attempt::signal(int signal) const {
  for (const auto& rank : ranks_) os::signal_group(rank.live.pid, signal);
}

void Attempt::notify(int signal) const {
  for (const auto& rank : live_ranks()) {
    if (!rank.status)
      os::signal_descendant(os::find_catcher(rank.pid, signal).value_or(rank.pid), signal);
  }
}

std::vector<int> Attempt::running_ranks() const {
  std::vector<int> running;
  for (const auto& rank : ranks_) {
    if (rank.live.pid != 0 && !rank.live.status) running.push_back(rank.live.rank);
  }
  return running;
}

std::string Attempt::describe_awaited() const {
  return ranks_gone() ? leftovers_.describe_awaited() : shorten(format_ranks(running_ranks()), 40);
}

void Attempt::note(supervise::Interruption why) {
  why.time = wall_time();
  if (why.host.empty()) why.host = host_;
  if (why.cause == supervise::Cause::kExitTimeout) {
    const std::vector<int> late = running_ranks();
    if (late.size() == 1) why.rank = late[0];
    why.message = sformat("{} on {} {}", shorten(format_ranks(late), 40), host_, why.message);
  }
  interruptions_.push_back(std::move(why));
}

void Attempt::note_timer(pid_t pid, const std::string& scope) {
  const pid_t session = ::getsid(pid);
  for (auto& rank : ranks_) {
    if (rank.live.pid == session) rank.result.expired_timer = scope;
  }
}

std::vector<pid_t> Attempt::pids() const {
  std::vector<pid_t> pids;
  for (const auto& rank : live_ranks()) pids.push_back(rank.pid);
  return pids;
}

std::vector<hang::LiveRank> Attempt::live_ranks() const {
  std::vector<hang::LiveRank> live;
  for (const auto& rank : ranks_) {
    if (rank.live.pid != 0) live.push_back(rank.live);
  }
  return live;
}

supervise::NodeResult Attempt::result() {
  std::vector<Rank*> witnesses;
  bool any_failed = false;
  for (auto& rank : ranks_) {
    if (rank.live.pid == 0) continue;
    if (!rank.live.status) rank.result.ended_at = wall_time();
    // Its last words may have come after its exit, through a filter.
    const bool fell = rank.live.status.value_or(0) != 0 && !rank.result.told_to_stop;
    if (fell || error_files_.complaint_of(rank.result.local_rank)) gather_evidence(rank);
    any_failed |= rank.result.status != 0;
    witnesses.push_back(&rank);
  }
  // Those with an error of their own first, then the silent, then the victims.
  const auto order = [](const Rank* rank) {
    const auto& result = rank->result;
    const bool own = result.complaint ? !result.complaint->about_peer
                                      : !result.told_to_stop && result.status != 0;
    return std::pair(own                ? 0
                     : result.complaint ? 2
                                        : 1,
                     result.complaint ? result.complaint->time : result.ended_at);
  };
  std::sort(witnesses.begin(), witnesses.end(),
            [&](auto* a, auto* b) { return order(a) < order(b); });

  supervise::NodeResult result{.attempt = membership_.attempt,
                               .interruptions = interruptions_,
                               .killed = leftovers_.killed()};
  for (Rank* rank : witnesses) {
    auto& entry = result.ranks.emplace_back(rank->result);
    if (result.ranks.size() > kMostWitnesses) {
      if (entry.complaint) entry.complaint->error_file.clear();
    } else if (any_failed) {
      entry.last_lines = supervise::last_lines(rank->tail().text(), kLastLines);
    }
  }
  return result;
}

}  // namespace launch::agent
