#include "ctl/ctl.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <memory>
#include <optional>

#include "base/log.hpp"
#include "base/text.hpp"
#include "ctl/render.hpp"
#include "ctl/server.hpp"
#include "ctl/socket.hpp"
#include "rpc/wire.hpp"

namespace launch::ctl {
namespace {

using Kind = Question::Kind;

void print(std::string_view text) {
  if (const int error = os::write_all(STDOUT_FILENO, text))
    throw system_failure("write the output", error);
}

// A connection to one job, for a program that has nothing else to do while it waits.
class Remote {
 public:
  explicit Remote(os::Fd socket)
      : service_(loop_, pool_), connection_(service_, std::move(socket), {}) {}

  /// Nothing if the job has ended.
  std::optional<std::string> ask(const Question& question, Duration limit) {
    rpc::Result result;
    connection_.peer().call(kControlMethod, rpc::pack(question), limit, [&](rpc::Result ended) {
      result = std::move(ended);
      loop_.stop();
    });
    loop_.run();
    if (result.ok()) return std::move(result.body);
    if (result.status == rpc::Result::Status::kClosed) return std::nullopt;
    throw launcher_error("the job did not answer: {}", result.body);
  }

  template <typename Item>
  std::optional<Gathered<Item>> gather(const Question& question) {
    const auto body = ask(question, 30s);
    return body ? std::optional(rpc::unpack<Gathered<Item>>(*body)) : std::nullopt;
  }

 private:
  os::Loop loop_;
  rpc::Pool pool_{1};
  rpc::Service service_;
  rpc::Connection connection_;
};

struct Job {
  About about;
  std::string socket_name;
};

std::vector<Job> find_jobs() {
  std::vector<Job> jobs;
  for (const auto& name : control_socket_names()) {
    os::Fd socket = connect_for_control(name);
    try {
      const auto body =
          socket ? Remote(std::move(socket)).ask({.kind = Kind::kAbout}, 5s) : std::nullopt;
      if (body) jobs.push_back({rpc::unpack<About>(*body), name});
    } catch (const Error& error) {
      log::warn("skipping one job: {}", error.what());
    }
  }
  std::sort(jobs.begin(), jobs.end(),
            [](const Job& a, const Job& b) { return a.about.pid < b.about.pid; });
  return jobs;
}

Job choose(std::vector<Job> jobs, const std::optional<std::string>& wanted) {
  const auto has_pid = [&](const Job& job) { return std::to_string(job.about.pid) == wanted; };
  const bool by_pid = std::any_of(jobs.begin(), jobs.end(), has_pid);
  // A number is a pid: a stale one must not reach another job through the start of its run id.
  std::erase_if(jobs, [&](const Job& job) {
    if (!wanted || by_pid) return by_pid && !has_pid(job);
    if (job.about.name == *wanted) return false;
    return parse_integer(*wanted) ? job.about.run_id != *wanted
                                  : !job.about.run_id.starts_with(*wanted);
  });
  if (jobs.size() == 1) return jobs[0];
  if (jobs.empty() && wanted)
    throw usage_error("you have no job '{}' on this machine; see launch ctl list", *wanted);
  if (jobs.empty()) throw usage_error("you have no running job on this machine");
  throw usage_error("that could be any of {} jobs; name one by its pid, from launch ctl list",
                    jobs.size());
}

template <typename Value>
Value unless_ended(std::optional<Value> value) {
  if (!value) throw launcher_error("the job ended before it could answer");
  return std::move(*value);
}

void show_status(Remote& job, const job::CtlRequest& request) {
  winsize window{};
  const bool redraw =
      request.watch && !request.json && ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) == 0;
  auto status = job.gather<RankStatus>({.kind = Kind::kStatus});
  unless_ended(status);
  for (; status; status = job.gather<RankStatus>({.kind = Kind::kStatus})) {
    const std::size_t rows = redraw && window.ws_row > 4 ? window.ws_row - 1 : SIZE_MAX;
    print(request.json ? status_json(*status)
                       : (redraw ? "\x1b[H\x1b[2J" : "") + status_table(*status, rows));
    if (!request.watch) return;
    ::usleep(800'000);  // measuring the CPU takes the rest of the second
  }
}

int send_signal(Remote& job, const job::CtlRequest& request) {
  const auto reached = unless_ended(
      job.gather<int>({.kind = Kind::kSignal, .signal = request.signal, .ranks = request.ranks}));
  std::vector<int> missed = request.ranks;
  std::erase_if(missed, [&](int rank) {
    return std::count(reached.items.begin(), reached.items.end(), rank) > 0;
  });
  if (!reached.silent_hosts.empty())
    throw launcher_error("no answer from {}", join(reached.silent_hosts, ", "));
  if (!missed.empty()) throw usage_error("the job is not running {}", format_ranks(missed));
  if (reached.items.empty()) throw launcher_error("no rank is running at the moment");
  return 0;
}

}  // namespace

int run_ctl(const job::CtlRequest& request) {
  const auto jobs = find_jobs();
  if (request.command == "list") {
    std::vector<About> abouts;
    for (const auto& job : jobs) abouts.push_back(job.about);
    print(request.json ? jobs_json(abouts) : jobs_table(abouts));
    return 0;
  }
  const Job chosen = choose(jobs, request.job);
  os::Fd socket = connect_for_control(chosen.socket_name);
  if (!socket) throw launcher_error("the job ended before it could answer");
  Remote job(std::move(socket));

  if (request.command == "signal") return send_signal(job, request);
  if (request.command == "status") {
    show_status(job, request);
  } else if (request.command == "stacks") {
    const auto stacks = unless_ended(job.gather<hang::RankStack>({.kind = Kind::kStacks}));
    print(request.json ? stacks_json(stacks) : stacks_text(stacks));
  } else if (request.command == "slow") {
    const auto paces = unless_ended(job.gather<hang::RankPace>({.kind = Kind::kPace}));
    print(request.json ? pace_json(paces) : pace_text(paces));
  } else {
    const bool stop = request.command == "stop";
    const auto phase = chosen.about.phase;
    if (!stop && phase != supervise::Phase::kRunning && phase != supervise::Phase::kFinished) {
      throw launcher_error("the job is {}, so it has nothing to restart; try again",
                           name_of(phase));
    }
    job.ask({.kind = Kind::kInterrupt,
             .cause = stop ? supervise::Cause::kStopRequest : supervise::Cause::kRestartRequest,
             .exit_code = exit_status::of_signal(SIGTERM),
             .message = stop ? "stopped by launch ctl" : "launch ctl asked for a restart"},
            30s);
  }
  return 0;
}

}  // namespace launch::ctl
