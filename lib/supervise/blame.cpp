#include "supervise/blame.hpp"

#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "base/signal_names.hpp"
#include "base/text.hpp"
#include "supervise/evidence.hpp"

namespace launch::supervise {
namespace {

// How long before its peers fall a culprit may have spoken.
constexpr double kLeadSeconds = 3;

using Ranks = std::vector<const RankResult*>;

bool complaint_explains(const RankResult& rank) {
  return rank.complaint && (rank.signal == 0 || rank.signal == SIGABRT || rank.killed_by_us);
}

// A traceback comes before the exit, and a slow clean-up can put seconds between the two.
double failure_time(const RankResult& rank) {
  return complaint_explains(rank) ? std::min(rank.complaint->time, rank.ended_at) : rank.ended_at;
}

template <typename Test>
Ranks earliest_first(const std::vector<RankResult>& ranks, const Test& test) {
  Ranks found;
  for (const auto& rank : ranks) {
    if (test(rank)) found.push_back(&rank);
  }
  std::stable_sort(found.begin(), found.end(),
                   [](auto* a, auto* b) { return failure_time(*a) < failure_time(*b); });
  return found;
}

Blame name(const RankResult& rank, Reason reason, const std::string& what, int exit_code) {
  return {.cause = {.rank = rank.rank,
                    .host = rank.host,
                    .reason = reason,
                    .message = what,
                    .headline = sformat("rank {} on {} {}", rank.rank, rank.host, what),
                    .detail = rank.last_lines},
          .exit_code = exit_code,
          .time = failure_time(rank)};
}

Blame name_culprit(const RankResult& rank) {
  const int status = rank.status.value_or(1);
  if (!rank.out_of_memory.empty()) {
    return name(rank, Reason::kOutOfMemory, "ran out of memory: " + rank.out_of_memory, status);
  }
  if (!rank.expired_timer.empty()) {
    return name(rank, Reason::kHang, sformat("overran its timer '{}'", rank.expired_timer), status);
  }
  const std::string killed = "was killed by " + signal_name(rank.signal);
  if (complaint_explains(rank)) {
    const std::string how = rank.told_to_stop || !rank.status ? "failed"
                            : rank.signal != 0                ? killed
                                                              : sformat("exited {}", status);
    Blame blame = name(rank, Reason::kException, how + ": " + rank.complaint->message, status);
    blame.cause.message = rank.complaint->message;
    return blame;
  }
  if (rank.signal == 0) return name(rank, Reason::kExit, sformat("exited {}", status), status);
  const bool sent = rank.signal == SIGKILL || rank.signal == SIGTERM || rank.signal == SIGINT;
  return name(rank, Reason::kSignal, killed + (sent ? ", which launch did not send" : ""), status);
}

// Survivors have time to end by themselves, so one may fail with an error that it had lived with.
// The first to end is therefore the cause, unless another spoke just before it and was slow to
// exit.
const RankResult& first_of(const Ranks& culprits) {
  const RankResult& first = **std::min_element(
      culprits.begin(), culprits.end(), [](auto* a, auto* b) { return a->ended_at < b->ended_at; });
  if (first.status > exit_status::of_signal(0) && first.status != exit_status::of_signal(SIGABRT))
    return first;
  return **std::find_if(culprits.begin(), culprits.end(), [&](auto* rank) {
    return failure_time(*rank) > failure_time(first) - kLeadSeconds;
  });
}

// Only victims spoke, so the best that is left is who did not.
Blame infer_from(const RankResult& victim, const std::vector<RankResult>& ranks) {
  const Ranks left = earliest_first(
      ranks, [&](const RankResult& rank) { return rank.status == 0 && !rank.told_to_stop; });
  const Ranks silent = earliest_first(ranks, [](const RankResult& rank) {
    return rank.told_to_stop && !(rank.complaint && rank.complaint->about_peer);
  });
  const Ranks& suspects = left.empty() ? silent : left;
  const int status = victim.status.value_or(1);
  Blame blame = name_culprit(victim);
  if (suspects.size() == 1) {
    const char* what = left.empty()
                           ? "is the likely cause: the others lost it, and it gave no reason"
                           : "is the likely cause: it exited 0 while others needed it";
    blame = name(*suspects[0], Reason::kSuspect, what, status);
    blame.cause.detail += sformat("(rank {} said: {})\n", victim.rank, victim.complaint->message);
  } else {
    std::vector<int> numbers;
    for (const auto* suspect : suspects) numbers.push_back(suspect->rank);
    blame.cause.reason = Reason::kPeerLost;
    blame.cause.headline = sformat(
        "rank {} on {} was first to lose a peer; the cause is unknown{}", victim.rank, victim.host,
        numbers.empty() ? ""
                        : sformat(" ({} {})", format_ranks(numbers),
                                  left.empty() ? "gave no reason" : "exited 0"));
  }
  blame.cause.certain = false;
  blame.firsthand = false;
  blame.time = failure_time(victim);
  return blame;
}

}  // namespace

std::optional<Blame> blame(const std::vector<RankResult>& ranks) {
  const auto fell = [&](Fate fate) {
    return earliest_first(ranks, [&](const RankResult& rank) {
      return rank.status && !rank.told_to_stop && fate_of(rank) == fate;
    });
  };
  if (const Ranks culprits = fell(Fate::kFailure); !culprits.empty())
    return name_culprit(first_of(culprits));
  const Ranks victims = fell(Fate::kVictim);
  if (victims.empty()) return std::nullopt;
  if (ranks.size() == 1) return name_culprit(*victims[0]);

  // A rank that we stopped has a complaint only if it made it before then. It may have lived with
  // that error, so it counts only if it came about when the others fell.
  const Ranks cut_short = earliest_first(ranks, [&](const RankResult& rank) {
    return rank.told_to_stop && rank.complaint && !rank.complaint->about_peer &&
           rank.complaint->time > failure_time(*victims[0]) - kLeadSeconds;
  });
  const auto vague = std::find_if(victims.begin(), victims.end(),
                                  [](auto* rank) { return rank->complaint->vague; });
  if (cut_short.empty() && vague == victims.end()) return infer_from(*victims[0], ranks);
  Blame found = name_culprit(cut_short.empty() ? **vague : *cut_short[0]);
  if (!cut_short.empty()) found.exit_code = 1;
  found.cause.certain = found.firsthand = false;
  return found;
}

}  // namespace launch::supervise
