#include "keep/leader.hpp"

#include <algorithm>
#include <utility>

#include "base/format.hpp"
#include "base/log.hpp"
#include "base/text.hpp"

namespace launch::keep {
namespace {

using Kind = Order::Kind;

constexpr Duration kAskAgainAfter = 50ms;
// Nodes that have news which lead to no decision answer at once, again and again.
constexpr Duration kPauseWithoutProgress = 5ms;

Agreement::Settings settings_of(const job::KeepSpec& spec) {
  return {.copies = spec.copies != 0,
          .save_every = spec.folder
                            ? std::optional(spec.every.value_or(job::KeepSpec::kDefaultEvery))
                            : std::nullopt};
}

}  // namespace

Leader::Leader(os::Loop& loop, const job::KeepSpec& spec, const job::Membership& membership,
               Setbacks& setbacks, LastSave& last_save, AskAll ask_all)
    : spec_(spec),
      membership_(membership),
      setbacks_(setbacks),
      last_save_(last_save),
      ask_all_(std::move(ask_all)),
      pause_(loop),
      with_disk_(membership.attempt == 0) {
  if (!starts_afresh(spec, membership)) {
    take_stock();
    return;
  }
  agreement_.emplace(settings_of(spec), std::nullopt, last_save_);
}

void Leader::ask(Order order, std::function<void(const std::vector<Status>&)> then) {
  order.attempt = membership_.attempt;
  ask_all_(order, [this, alive = std::weak_ptr(alive_), order,
                   then = std::move(then)](const Statuses& statuses) {
    if (alive.expired()) return;
    if (!statuses) return pause_.start(kAskAgainAfter, [this, order, then] { ask(order, then); });
    note_seats(*statuses);
    then(*statuses);
  });
}

void Leader::note_seats(const std::vector<Status>& statuses) {
  seats_.clear();
  for (const auto& status : statuses) seats_.push_back(status.seat);
}

// Restoring.

void Leader::take_stock(std::vector<Move> moves) {
  Order order{.kind = Kind::kTakeStock, .with_disk = with_disk_, .moves = std::move(moves)};
  if (!order.moves.empty()) order.seats = seats_;
  ask(order, [this](const std::vector<Status>& stock) {
    std::ranges::any_of(stock, &Status::busy) ? take_stock() : decide(stock);
  });
}

void Leader::decide(const std::vector<Status>& stock) {
  const Restoration plan = plan_around_setbacks(stock);
  // A restart that finds the newest state in memory never waits for the disk.
  const bool disk_may_be_better = !plan.version || plan.version != plan.newest_seen || below_step_;
  if (spec_.folder && disk_may_be_better && !std::exchange(with_disk_, true)) return take_stock();
  const auto on_disk = whole_on_disk(stock);
  // The rest of an earlier job's save may be on another disk. One of our own was merely cut short.
  found_a_save_ |= membership_.attempt == 0 ? has_any_on_disk(stock) : !on_disk.empty();
  if (!plan.moves.empty()) return take_stock(plan.moves);
  explain(plan, on_disk);
  begin(plan, stock);
}

Restoration Leader::plan_around_setbacks(const std::vector<Status>& stock) {
  Restoration newest = plan_restoration(stock);
  if (newest.version && !std::exchange(setbacks_considered_, true))
    below_step_ = setbacks_.consider(newest.version->step);
  if (!below_step_) return newest;
  Restoration older = plan_restoration(stock, below_step_);
  return older.version ? older : newest;
}

void Leader::explain(const Restoration& plan, const std::vector<Version>& on_disk) {
  if (!plan.newest_seen) return;
  const Version& newest = *plan.newest_seen;
  story_ = plan.version ? sformat("the ranks resume from step {}", plan.version->step)
                        : "the ranks get no kept state";
  if (below_step_ && plan.version) {
    const bool went_back = plan.version->step < *below_step_;
    if (went_back) setbacks_.note_fallback(plan.version->step);
    story_ = sformat("the job has failed again and again without getting further; {}{}", story_,
                     went_back ? ", an older state, in case the newer one is the cause"
                               : ", since no older state is left");
  } else if (!newest.replicated() && newest.world_size != membership_.world_size) {
    story_ += sformat("; step {} was kept by {}, and this world has {} (replicated=True fits any)",
                      newest.step, count_of(newest.world_size, "rank"), membership_.world_size);
  } else if (!plan.version) {
    story_ += sformat("; not all of step {} is left, nor of any before it", newest.step);
  }
  const auto further = std::ranges::max_element(on_disk, {}, &Version::step);
  if (plan.version && further != on_disk.end() && further->step > plan.version->step &&
      *further < *plan.version) {
    story_ += sformat(
        "; an earlier attempt saved step {}: to go on from there, remove the saves made since",
        further->step);
  }
}

void Leader::begin(const Restoration& plan, const std::vector<Status>& stock) {
  const auto now_in_microseconds = static_cast<std::int64_t>(wall_time() * 1e6);
  Order order{.kind = Kind::kBegin,
              .generation = std::max(now_in_microseconds,
                                     plan.newest_seen.value_or(Version()).generation + 1),
              .pins = {.agreed = plan.version}};
  const auto& newest = plan.newest_seen;
  const bool other_world =
      newest && !newest->replicated() && newest->world_size != membership_.world_size;
  order.set_aside = below_step_ || other_world;
  order.unreadable = found_a_save_ && !plan.version;

  auto on_disk = whole_on_disk(stock);
  std::erase_if(on_disk, [&](const Version& version) { return version > plan.version; });
  if (on_disk.size() > 1) order.prune_before = on_disk[1];
  if (with_disk_) last_save_.version = on_disk.empty() ? std::nullopt : std::optional(on_disk[0]);
  ask(order, [this, restored = plan.version](const std::vector<Status>& /*statuses*/) {
    agreement_.emplace(settings_of(spec_), restored, last_save_);
    if (restored || wanted_) wake();
  });
}

// Advancing.

void Leader::wake() {
  wanted_ = true;
  if (agreement_ && !std::exchange(advancing_, true)) advance(false);
}

void Leader::advance(bool with_seats) {
  Order order{.kind = Kind::kAdvance,
              .pins = agreement_->pins(),
              .prune_before = agreement_->prune_before(),
              .exhausted = exhausted_};
  if (with_seats) order.seats = seats_;
  ask(order, [this](const std::vector<Status>& statuses) {
    const Pins before = agreement_->pins();
    agreement_->hear(statuses, Clock::now());
    last_save_ = agreement_->last_save();
    const Pins& pins = agreement_->pins();
    exhausted_ = std::ranges::any_of(statuses, &Status::exhausted);
    if (pins.copied != before.copied)
      log::debug("step {} is copied to other nodes", pins.copied->step);
    if (pins.copying && pins.copying != before.copying)
      log::debug("step {} is being copied", pins.copying->step);
    if (pins == before) return pause_.start(kPauseWithoutProgress, [this] { advance(false); });
    advance(pins.copying && pins.copying != before.copying);
  });
}

}  // namespace launch::keep
