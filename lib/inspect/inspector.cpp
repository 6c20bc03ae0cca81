#include "inspect/inspector.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>

#include "base/log.hpp"
#include "base/text.hpp"
#include "inspect/stacks.hpp"
#include "os/procfs.hpp"
#include "os/self.hpp"
#include "rpc/wire.hpp"

namespace launch::inspect {
namespace {

using Kind = Question::Kind;

constexpr Duration kAnswerLimit = 1500ms;
constexpr Duration kStacksLimit =
    StackCollector::kSpyLimit + StackCollector::kHookLimit + kAnswerLimit;
constexpr Duration kCpuWindow = 200ms;

// CPU time is that of the rank with all its workers; memory is that of the largest among them,
// since forked workers share most of theirs.
os::ProcessInfo usage_of(pid_t rank) {
  os::ProcessInfo total = os::process_info(rank).value_or(os::ProcessInfo());
  for (const pid_t pid : os::descendants_of(rank)) {
    const auto info = os::process_info(pid).value_or(os::ProcessInfo());
    total.cpu_seconds += info.cpu_seconds;
    total.resident_bytes = std::max(total.resident_bytes, info.resident_bytes);
  }
  return total;
}

template <typename Item>
void add_answer(Gathered<Item>& gathered, const Answer& answer) {
  try {
    if (answer.body) {
      for (auto& item : rpc::unpack<std::vector<Item>>(*answer.body))
        gathered.items.push_back(std::move(item));
      return;
    }
  } catch (const Error&) {
    return gathered.silent_hosts.push_back(answer.host);
  }
  gathered.silent_hosts.push_back(answer.host);
}

}  // namespace

Inspector::Inspector(os::Loop& loop, os::Reaper& reaper, Subject& subject, const Settings& settings)
    : loop_(loop),
      subject_(subject),
      program_(settings.spec.program.name),
      pid_(settings.pid),
      collector_(loop, reaper, subject, settings.env, settings.interpreter, settings.run_folder),
      watchdog_(loop, subject, settings.spec.supervision,
                [this](const supervise::Due& due) { on_overdue(due); }),
      server_(loop, [this](const std::string& question, const Reply& reply) {
        answer_for_job(question, reply);
      }) {}

void Inspector::ranks_started() {
  watchdog_.start();
}

void Inspector::ranks_ended() {
  watchdog_.stop();
  collector_.cut_short();
}

template <typename Item>
void Inspector::gather(const Question& question, Duration limit,
                       std::function<void(Gathered<Item>)> done) {
  auto gathered = std::make_shared<Gathered<Item>>();
  const auto take = [gathered, halves = std::make_shared<int>(2),
                     done = std::move(done)](const std::vector<Answer>& answers) {
    for (const auto& answer : answers) add_answer(*gathered, answer);
    if (--*halves == 0) done(std::move(*gathered));
  };
  const std::string packed = rpc::pack(question);
  subject_.ask_others(packed, limit, take);
  answer(packed, [take](std::string body) { take({{os::host_name(), std::move(body)}}); });
}

void Inspector::answer_for_job(const std::string& question, const Reply& reply) {
  const auto asked = rpc::unpack<Question>(question);
  const auto pass_on = [reply](const auto& gathered) { reply(rpc::pack(gathered)); };
  if (asked.kind == Kind::kStatus) return gather<RankStatus>(asked, kAnswerLimit, pass_on);
  if (asked.kind == Kind::kStacks) return gather<RankStack>(asked, kStacksLimit, pass_on);
  if (asked.kind == Kind::kSignal) return gather<int>(asked, kAnswerLimit, pass_on);
  answer(question, reply);
}

void Inspector::answer(const std::string& question, const Reply& reply) {
  const auto asked = rpc::unpack<Question>(question);
  switch (asked.kind) {
    case Kind::kAbout:
      return reply(rpc::pack(About{pid_, subject_.run_id(), program_, subject_.phase(),
                                   static_cast<int>(subject_.live_ranks().size()),
                                   subject_.attempt(), Clock::now() - born_}));
    case Kind::kStatus:
      return measure_ranks(reply);
    case Kind::kStacks:
      return collector_.collect(
          [this, reply, beating = watchdog_.beating_ranks()](std::vector<RankStack> stacks) {
            for (auto& stack : stacks) {
              stack.beating = beating.contains(stack.rank);
              if (is_in_debugger(stack)) watchdog_.note_debugger(stack.rank);
              stack.debugged = watchdog_.debugged_lately(stack.rank);
            }
            reply(rpc::pack(stacks));
          });
    case Kind::kSignal:
      return reply(rpc::pack(signal_ranks(asked)));
    case Kind::kSilence:
      return reply(rpc::pack(silence()));
    case Kind::kInterrupt:
      reply("");
      return subject_.interrupt({asked.cause, asked.exit_code, asked.message}, SIGTERM);
  }
}

void Inspector::measure_ranks(const Reply& reply) {
  std::map<pid_t, double> before;
  for (const auto& rank : subject_.live_ranks()) {
    if (!rank.status) before[rank.pid] = usage_of(rank.pid).cpu_seconds;
  }
  const auto sampler = samplers_.emplace(samplers_.end(), loop_);
  sampler->start(kCpuWindow, [this, sampler, reply, before, start = Clock::now()] {
    std::vector<RankStatus> rows;
    const TimePoint now = Clock::now();
    for (const auto& rank : subject_.live_ranks()) {
      RankStatus row{rank.rank, os::host_name(), sformat("exited {}", rank.status.value_or(0)),
                     rank.pid,  rank.cpus,       rank.gpus};
      row.attempt = subject_.attempt();
      if (!rank.status) {
        const auto usage = usage_of(rank.pid);
        const double used = before.contains(rank.pid) ? usage.cpu_seconds - before.at(rank.pid) : 0;
        row.state = state_name(usage.state);
        row.cpu_percent =
            static_cast<int>(std::lround(std::max(used, 0.0) * 100 / to_seconds(now - start)));
        row.memory = usage.resident_bytes;
        if (const auto last = watchdog_.last_progress(rank))
          row.silent_for = std::max(now - *last, Duration());
      }
      rows.push_back(std::move(row));
    }
    reply(rpc::pack(rows));
    samplers_.erase(sampler);
  });
}

std::vector<int> Inspector::signal_ranks(const Question& question) const {
  std::vector<int> reached;
  for (const auto& rank : subject_.live_ranks()) {
    const bool meant = question.ranks.empty() ||
                       std::count(question.ranks.begin(), question.ranks.end(), rank.rank) > 0;
    if (rank.status || !meant) continue;
    os::signal_descendant(rank.pid, question.signal);
    reached.push_back(rank.rank);
  }
  return reached;
}

// One value, or none if no rank here has shown any progress yet.
std::vector<Duration> Inspector::silence() {
  std::optional<TimePoint> last;
  for (const auto& rank : subject_.live_ranks())
    last = std::max(last, watchdog_.last_progress(rank));
  if (!last) return {};
  return {std::max(Clock::now() - *last, Duration())};
}

void Inspector::on_overdue(const supervise::Due& due) {
  // Often only rank 0 prints, so silence here is a hang only if the other nodes are silent too.
  gather<Duration>(
      {.kind = Kind::kSilence}, kAnswerLimit, [this, due](const Gathered<Duration>& silences) {
        const auto least = std::min_element(silences.items.begin(), silences.items.end());
        watchdog_.note_progress(
            least == silences.items.end() ? std::nullopt : std::optional(Clock::now() - *least));
        if (!watchdog_.overdue()) return;
        watchdog_.stop();
        gather<RankStack>(
            {.kind = Kind::kStacks}, kStacksLimit,
            [this, due, attempt = subject_.attempt()](const Gathered<RankStack>& stacks) {
              if (attempt != subject_.attempt()) return;
              waits_for_debugger(stacks.items) ? watchdog_.resume() : declare_hang(due, stacks);
            });
      });
}

bool Inspector::waits_for_debugger(const std::vector<RankStack>& stacks) {
  const auto debugged = std::find_if(stacks.begin(), stacks.end(),
                                     [](const RankStack& stack) { return stack.debugged; });
  if (debugged == stacks.end()) return false;
  if (!std::exchange(said_debugger_, true))
    log::say("rank {} is in a debugger; --hang-timeout waits for it", debugged->rank);
  return true;
}

void Inspector::declare_hang(const supervise::Due& due, const Gathered<RankStack>& stacks) {
  const Diagnosis diagnosis = diagnose(stacks.items);
  supervise::Interruption why{.cause = supervise::Cause::kHang,
                              .exit_code = exit_status::kTimeLimit};
  // Ranks that wait for another miss their heartbeats as well, so the stacks are the better guide.
  const bool all_wait = std::all_of(diagnosis.groups.begin(), diagnosis.groups.end(),
                                    [](const StackGroup& group) { return group.waits_for_peers; });
  why.rank = diagnosis.odd_rank || all_wait ? diagnosis.odd_rank : due.rank;
  for (const auto& stack : stacks.items) {
    if (stack.rank == why.rank) why.host = stack.host;
  }
  const std::string silence =
      sformat("no {} for {}", due.rank ? "heartbeat" : "output", format_duration(due.allowance));
  why.message = why.rank ? sformat("rank {} on {} hangs: {}", *why.rank, why.host, silence)
                         : sformat("the job hangs: {}, and no single rank stands out", silence);
  why.detail = diagnosis.sentence + "\n";
  if (!stacks.silent_hosts.empty())
    why.detail += "no answer from " + join(stacks.silent_hosts, ", ") + "\n";
  why.detail += format_groups(diagnosis.groups, 6);
  subject_.interrupt(std::move(why), SIGTERM);
}

}  // namespace launch::inspect
