// The node's answers to `ranklaunch.keep` and `restore`.
#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "keep/node.hpp"

namespace launch::keep {
namespace {

constexpr Duration kQuietWait = 15s;

}  // namespace

std::optional<RankPort::Reply> Node::serve(const RankPort::Request& request) {
  if (!attempt_ || request.rank < seat_.first_rank ||
      request.rank >= seat_.first_rank + seat_.ranks)
    throw launcher_error("RANK is {}, which is no rank of this launcher", request.rank);
  std::optional<RankPort::Reply> reply;
  if (attempt_->generation) reply = request.restores ? lend(request) : make_room(request);
  // The others will not catch up any more, and this rank should get on with its exit.
  if (!reply && !request.restores && attempt_->failing) reply = {"skip"};
  if (!reply && !request.restores && attempt_->exhausted) {
    if (!std::exchange(attempt_->told_of_exhaustion, true))
      log::say("a rank has ended, so no further step can be kept by all; keep() does nothing now");
    reply = {"skip"};
  }
  if (!reply && !wait_timer_.pending()) wait_timer_.start(kQuietWait, [this] { tell_of_wait(); });
  return reply;
}

RankPort::Reply Node::lend(const RankPort::Request& request) {
  // Training from the start would soon bury saves that may only be out of reach.
  if (attempt_->unreadable)
    throw launcher_error(
        "no save in {} can be read by all ranks; mend or remove them, or name another --keep-dir",
        spec_.folder.value_or("--keep-dir"));
  if (!std::exchange(restore_used_, true) && leader_ && !leader_->story().empty())
    log::say_line(leader_->story());
  const auto& version = attempt_->restored;
  if (!version) return {"none"};
  Piece* piece = holdings_.find({*version, version->replicated() ? 0 : request.rank});
  if (piece == nullptr)
    throw launcher_error("step {} has been overwritten; call restore() before keep()",
                         version->step);
  piece->lent = true;
  return {sformat("state {} {}", version->step, piece->size), piece->buffer};
}

std::optional<RankPort::Reply> Node::make_room(const RankPort::Request& request) {
  if (request.replicated && request.rank != seat_.first_rank) return {{"copied-by-another"}};
  if (auto refusal = refuse_size(request)) return {{"no-memory " + *refusal}};
  const Version version{attempt_->generation.value(), request.step,
                        request.replicated ? 0 : membership_.world_size};
  const PieceId id{version, request.replicated ? 0 : request.rank};
  auto room = holdings_.make_room(id.rank, most_pieces(request.replicated));
  if (!room) return std::nullopt;
  const Piece draft{id, request.size, Buffer::of_at_least(request.size, std::move(*room))};
  // The rank unmaps the buffers that are not named.
  std::string text = sformat("room {} {}", draft.buffer->id(), draft.buffer->capacity());
  for (const auto& piece : holdings_.pieces()) {
    if (piece.id.rank == id.rank) text += sformat(" {}", piece.buffer->id());
  }
  return {{text, draft.buffer, draft}};
}

int Node::copies(bool replicated) const {
  return replicated || with_.token().empty()
             ? 0
             : std::min(spec_.copies.value_or(1), membership_.launchers - 1);
}

// One for each pin that can be in use, and one to write to.
int Node::most_pieces(bool replicated) const {
  return 2 + (disk_ ? 1 : 0) + (copies(replicated) > 0 ? 2 : 0);
}

// A state is checked when it first appears, and again if it has grown by a tenth.
std::optional<std::string> Node::refuse_size(const RankPort::Request& request) {
  if (request.size <= attempt_->size_checked + attempt_->size_checked / 10) return std::nullopt;
  const int states = request.replicated ? 1 : seat_.ranks;
  const int times = most_pieces(request.replicated) + 2 * copies(request.replicated);
  std::uint64_t room = with_.free_memory();
  for (const auto& piece : holdings_.pieces()) room += piece.size;
  const std::uint64_t needed = request.size * states * times;
  if (needed > room) {
    return sformat(
        "keeping {} for {} takes up to {} times that, or {}, and {} has {} free; keep less{}",
        format_bytes(request.size),
        request.replicated ? "all ranks" : "each of " + count_of(states, "rank"), times,
        format_bytes(needed), seat_.host, format_bytes(room),
        request.replicated ? "" : ", or pass replicated=True if all ranks have the same state");
  }
  attempt_->size_checked = request.size;
  const bool unprotected = membership_.launchers > 1 && spec_.copies != 0 && with_.token().empty();
  if (unprotected && leader_ && !std::exchange(warned_of_copies_, true))
    log::warn(
        "without a token, kept state does not cross the network, so it is lost with any node; set "
        "LAUNCH_TOKEN");
  return std::nullopt;
}

void Node::tell_of_wait() {
  const auto request = port_.longest_waiting();
  if (!request) return;
  if (const TimePoint due = request->since + kQuietWait; due > Clock::now())
    return wait_timer_.start_at(due, [this] { tell_of_wait(); });
  if (attempt_->generation) {
    log::say(
        "rank {} waits in keep({}) for the other ranks to keep an earlier step; every rank must "
        "call keep(), with the same steps",
        request->rank, request->step);
  } else {
    log::say("rank {} waits for the kept state to arrive from the disk or from other nodes",
             request->rank);
  }
  // Once is enough for an attempt.
  wait_timer_.start(kLongestDuration, [] {});
}

}  // namespace launch::keep
