// The coordinator when a node is stopped or leaves. One rule holds in every phase: either that node
// goes alone, or its reason ends the job on all.

#include "base/error.hpp"
#include "cluster/coordinator/coordinator.hpp"
#include "rpc/wire.hpp"
#include "supervise/judge.hpp"

namespace launch::cluster {

using supervise::Cause;
using supervise::Interruption;

bool Coordinator::leaves_alone(Link link, const Interruption& trouble) const {
  const bool hosts = !settings_.uses_etcd() && link == roster_.own();
  if (hosts || !supervise::concerns_one_node(trouble)) return false;
  return supervise::is_loss(trouble) || settings_.elastic() || roster_.size() > settings_.min_nodes;
}

void Coordinator::on(Link link, const Trouble& trouble) {
  const Interruption why = interruption_of(link, trouble);
  if (ended()) return;
  if (why.cause == Cause::kRestartRequest) {
    if (phase_ == Phase::kRunning) interrupt(why);
  } else if (leaves_alone(link, why)) {
    let_go(link, {.attempt = attempt_, .interruptions = {why}}, why);
  } else {
    stop_job(link, why);
  }
}

void Coordinator::on(Link link, const Leave& leave) {
  const Interruption why = interruption_of(link, leave.trouble);
  // A node that cannot start, or a spare whose own time is up, may still be replaced.
  const bool is_stop = why.cause == Cause::kStopRequest ||
                       (why.cause == Cause::kSignal && !supervise::is_loss(why)) ||
                       (why.cause == Cause::kTimeout && roster_.find(link)->ticket);
  if (is_stop && !ended() && !leaves_alone(link, why)) stop_job(link, why);
  part(link, why.exit_code, why.message.empty() ? "left" : sformat("left: {}", why.message));
  effects_.hang_up(link);
}

Interruption Coordinator::interruption_of(Link link, const Trouble& trouble) {
  return {.cause = trouble.cause,
          .exit_code = trouble.exit_code,
          .message = trouble.why,
          .host = roster_.find(link)->hello.host,
          .time = effects_.wall_time()};
}

void Coordinator::let_go(Link link, const supervise::NodeResult& result, const Interruption& why) {
  const auto own = supervise::judge({result}, settings_.restarts, record_.ledger);
  dismiss(link, Judged{rpc::pack(own)});
  part(link, own.exit_code, sformat("left: {}", why.message));
}

void Coordinator::stop_job(Link link, Interruption why) {
  if (supervise::concerns_one_node(why))
    why.message = sformat("{}: {}", roster_.name(link), why.message);
  const supervise::NodeResult result{.attempt = attempt_, .interruptions = {why}};
  if (phase_ != Phase::kRunning) return end(supervise::judge({result}, {}, record_.ledger));
  results_.push_back(result);
  stop_ranks_for(why);
}

void Coordinator::part(Link link, int exit_code, const std::string& what) {
  const Node node = *roster_.find(link);
  const Dismissal loss{exit_code, sformat("{} {}", roster_.name(link), what)};
  const bool was_host = !settings_.uses_etcd() && link == roster_.own();
  const bool was_awaited = awaited_.erase(link) > 0;
  const bool had_enough = roster_.size() >= settings_.min_nodes;
  roster_.remove(link);
  ++departures_;
  if (last_word_) return;
  if (was_host)
    return end(Dismissal{exit_code, loss.why + "; it hosted the rendezvous, so the job ends"});
  if (node.ticket || !has_run_) last_loss_ = loss;

  if (phase_ == Phase::kRunning && was_awaited) {
    return interrupt({.cause = supervise::Cause::kNodeLost,
                      .exit_code = exit_code,
                      .message = loss.why,
                      .host = node.hello.host});
  }
  if (phase_ == Phase::kOpening && node.ticket) begin_gathering({});
  if (phase_ != Phase::kGathering) return;
  if (node.ticket || !has_run_) tell_own(loss.why);
  if (has_run_ && had_enough && roster_.size() < settings_.min_nodes) gathering_since_ = now_;
}

}  // namespace launch::cluster
