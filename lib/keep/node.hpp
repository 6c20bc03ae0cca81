#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "job/spec.hpp"
#include "keep/disk.hpp"
#include "keep/holdings.hpp"
#include "keep/leader.hpp"
#include "keep/peers.hpp"
#include "keep/rank_port.hpp"
#include "supervise/event.hpp"

namespace launch::keep {

/// One launcher's kept state, over all attempts. It serves its ranks, and obeys the leader.
class Node {
 public:
  using Reply = std::function<void(std::string)>;
  /// The other launchers' answers, in their order.
  using Answers = std::vector<std::optional<std::string>>;

  struct Surroundings {
    os::Loop& loop;
    const job::JobSpec& spec;
    int rank_count = 0;
    std::function<std::uint64_t()> free_memory;
    /// These two are used only during an attempt.
    std::function<std::string()> token;
    std::function<void(const std::string& question, Duration limit, std::function<void(Answers)>)>
        ask_others;
  };

  explicit Node(Surroundings surroundings);

  /// For LAUNCH_KEEP.
  const std::string& socket_name() const { return port_.name(); }

  void follow(supervise::EventStream& events);

  /// Takes a question that starts with `kOrderMark`.
  void answer(std::string_view question, const Reply& reply);

  /// No rank is left. Returns whether they have kept a step of their own.
  bool part_with_ranks();

  /// After the last attempt: writes --keep-dir. `done` hears whether all went well, perhaps at
  /// once.
  void finish(std::function<void(bool)> done);
  void give_up_saving();

 private:
  /// What lasts for one attempt.
  struct Attempt {
    std::optional<std::int64_t> generation;  ///< once it has begun
    std::optional<Version> restored;
    bool unreadable = false;
    bool failing = false;
    std::vector<int> ended_ranks;
    bool exhausted = false;  ///< so the leader says
    bool told_of_exhaustion = false;
    std::uint64_t size_checked = 0;

    std::set<PieceId> arriving;
    std::vector<PieceId> not_fetched;
    std::optional<std::vector<PieceId>> on_disk;
    bool listing = false;
    int failed_copies = 0;
    std::optional<Finished> copy;
    std::optional<Finished> save;
  };

  // For the ranks: serve_ranks.cpp.
  std::optional<RankPort::Reply> serve(const RankPort::Request& request);
  RankPort::Reply lend(const RankPort::Request& request);
  std::optional<RankPort::Reply> make_room(const RankPort::Request& request);
  std::optional<std::string> refuse_size(const RankPort::Request& request);
  int most_pieces(bool replicated) const;
  int copies(bool replicated) const;
  void tell_of_wait();

  // For the leader: obey_leader.cpp.
  void obey(const Order& order, std::function<void(std::optional<Status>)> reply);
  void start_moves(const Order& order);
  void list_disk();
  void advance(const Order& order);
  void start_copy(const Version& version, const std::vector<Seat>& seats);
  void start_save(const Version& version);
  bool has_news(Order::Kind kind) const;
  Status status(Order::Kind kind);
  void open_peers();

  void begin_attempt(const job::Membership& membership);
  void end_attempt();
  void ask_all(const Order& order, const std::function<void(Leader::Statuses)>& done);
  void on_change();

  /// A callback that does nothing once this attempt is over.
  template <typename Callback>
  auto in_this_attempt(Callback callback) {
    return [meant = std::weak_ptr(attempt_), callback = std::move(callback)](auto&&... results) {
      if (!meant.expired()) callback(std::forward<decltype(results)>(results)...);
    };
  }

  Surroundings with_;
  const job::KeepSpec& spec_ = with_.spec.keep;
  Holdings holdings_;
  RankPort port_;
  std::optional<Disk> disk_;
  std::optional<Peers> peers_;
  Setbacks setbacks_;
  LastSave last_save_{.tried = Clock::now()};
  std::shared_ptr<Attempt> attempt_;
  std::optional<Leader> leader_;

  /// The order that waits for news, and its answer.
  Order::Kind pending_kind_ = Order::Kind::kAdvance;
  std::function<void(std::optional<Status>)> pending_;
  os::Timer answer_timer_{with_.loop};
  os::Timer wait_timer_{with_.loop};

  // Of the current attempt, or else the last.
  job::Membership membership_;
  Seat seat_;
  bool restore_used_ = false;
  bool succeeded_ = false;
  bool nodes_lost_ = false;

  bool warned_of_copies_ = false;
};

}  // namespace launch::keep
