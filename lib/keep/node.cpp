// The node's course through attempts and to the job's end.
#include "keep/node.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "os/files.hpp"
#include "os/self.hpp"
#include "rpc/wire.hpp"

namespace launch::keep {
namespace {

namespace fact = supervise::fact;
using supervise::Phase;

constexpr Duration kAnswerLimit = 30s;

}  // namespace

Node::Node(Surroundings surroundings)
    : with_(std::move(surroundings)),
      port_(
          with_.loop, [this](const RankPort::Request& request) { return serve(request); },
          [this](Piece piece) {
            holdings_.add(std::move(piece));
            if (leader_) leader_->wake();
            on_change();
          }) {
  if (spec_.folder) disk_.emplace(with_.loop, os::absolute_path(*spec_.folder));
}

void Node::follow(supervise::EventStream& events) {
  events.on<fact::WorldFormed>(
      [this](const auto& formed, const auto&) { begin_attempt(formed.membership); });
  events.on<fact::PhaseChanged>([this](const auto& changed, const auto&) {
    if (!attempt_ || (changed.phase != Phase::kFailing && changed.phase != Phase::kStopping))
      return;
    attempt_->failing = true;
    port_.serve_waiting();
  });
  events.on<fact::RankEnded>([this](const auto& ended, const supervise::Event& event) {
    if (!attempt_ || ended.status != 0) return;
    port_.take_last_words();
    attempt_->ended_ranks.push_back(event.rank.value());
  });
  events.on<fact::Judged>([this](const auto& judged, const auto&) {
    end_attempt();
    const auto& cause = judged.verdict.root_cause;
    succeeded_ = !cause;
    nodes_lost_ = cause && (cause->reason == supervise::Reason::kNodeLost ||
                            cause->reason == supervise::Reason::kLauncherError);
    if (cause && std::exchange(restore_used_, false))
      setbacks_.note_failure(cause->reason, judged.verdict.exit_code);
  });
  events.on<fact::GroupEnded>([this](const auto& ended, const auto&) {
    end_attempt();
    nodes_lost_ |= ended.cut_off;
  });
}

void Node::begin_attempt(const job::Membership& membership) {
  end_attempt();
  membership_ = membership;
  seat_ = {os::host_name(), membership.first_rank, with_.rank_count};
  attempt_ = std::make_shared<Attempt>();
  if (starts_afresh(spec_, membership)) attempt_->generation = 0;
  if (membership.launcher != 0) return;
  leader_.emplace(with_.loop, spec_, membership, setbacks_, last_save_,
                  [this](const Order& order, const auto& done) { ask_all(order, done); });
}

// The attempt lasts until its verdict, since ranks on other nodes may still be keeping steps.
bool Node::part_with_ranks() {
  if (!attempt_) return false;
  port_.close_all();
  const auto whole = holdings_.whole(seat_);
  return !whole.empty() && whole.back().generation == attempt_->generation;
}

void Node::end_attempt() {
  port_.close_all();
  leader_.reset();
  if (peers_) peers_->cancel();
  pending_ = nullptr;
  answer_timer_.cancel();
  wait_timer_.cancel();
  attempt_.reset();
}

void Node::answer(std::string_view question, const Reply& reply) {
  question.remove_prefix(kOrderMark.size());
  try {
    obey(rpc::unpack<Order>(question),
         [reply](const std::optional<Status>& status) { reply(status ? rpc::pack(*status) : ""); });
  } catch (const Error& error) {
    log::debug("an order about kept state failed: {}", error.what());
  }
}

void Node::ask_all(const Order& order, const std::function<void(Leader::Statuses)>& done) {
  struct Poll {
    std::vector<Status> statuses;
    int awaited = 2;  // our own answer, and those of the others
    bool complete = true;
  };
  const auto poll = std::make_shared<Poll>(Poll{std::vector<Status>(membership_.launchers)});
  const auto count_down = [poll, done] {
    if (--poll->awaited == 0)
      done(poll->complete ? Leader::Statuses(std::move(poll->statuses)) : std::nullopt);
  };
  with_.ask_others(std::string(kOrderMark) + rpc::pack(order), kAnswerLimit,
                   [poll, count_down](const Answers& answers) {
                     try {
                       poll->complete &= answers.size() + 1 == poll->statuses.size();
                       for (std::size_t i = 0; poll->complete && i < answers.size(); ++i)
                         poll->statuses[i + 1] = rpc::unpack<Status>(answers[i].value_or(""));
                     } catch (const Error&) {
                       poll->complete = false;
                     }
                     count_down();
                   });
  obey(order, [poll, count_down](const std::optional<Status>& own) {
    poll->complete &= own.has_value();
    poll->statuses.front() = own.value_or(Status());
    count_down();
  });
}

void Node::finish(std::function<void(bool)> done) {
  const bool alone = membership_.launchers == 1;
  auto pieces = holdings_.last_to_save(seat_, alone, nodes_lost_);
  // The first node writes a replicated state for all, unless it may be the one that was lost.
  std::erase_if(pieces, [this](const Piece& piece) {
    return piece.id.version.replicated() && membership_.launcher != 0 && !nodes_lost_;
  });
  if (!disk_) return done(true);
  if (succeeded_ && holdings_.whole(seat_).empty() && !holdings_.pieces().empty())
    log::warn("no step was kept by all ranks, so none can be resumed; every rank must call keep");
  // With nothing to write, this still waits for an earlier save.
  const auto step = pieces.empty() ? std::nullopt : std::optional(pieces.back().id.version.step);
  disk_->save_at_end(std::move(pieces), [this, alone, step, done = std::move(done)](bool well) {
    if (step && well && alone && !succeeded_)
      log::say("step {} is saved in {}", *step, disk_->folder());
    done(well);
  });
}

void Node::give_up_saving() {
  if (disk_) disk_->give_up();
}

}  // namespace launch::keep
