#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "job/membership.hpp"
#include "job/spec.hpp"
#include "keep/agreement.hpp"
#include "keep/restoration.hpp"
#include "os/loop.hpp"

namespace launch::keep {

/// The first node's orders during one attempt: it restores, begins, and then advances for good. An
/// order that some node does not answer is simply given again, until the attempt ends.
class Leader {
 public:
  /// By launcher. Nothing if any is missing.
  using Statuses = std::optional<std::vector<Status>>;
  /// Puts an order to every node, this one included. The answers come from the loop.
  using AskAll = std::function<void(const Order&, std::function<void(Statuses)>)>;

  Leader(os::Loop& loop, const job::KeepSpec& spec, const job::Membership& membership,
         Setbacks& setbacks, LastSave& last_save, AskAll ask_all);

  /// A rank has kept something. Until then, a job that has no state costs no messages.
  void wake();

  /// For people: which step the ranks get, and why not a later one. Empty if there is none to tell
  /// of.
  const std::string& story() const { return story_; }

 private:
  void ask(Order order, std::function<void(const std::vector<Status>&)> then);
  void take_stock(std::vector<Move> moves = {});
  void decide(const std::vector<Status>& stock);
  Restoration plan_around_setbacks(const std::vector<Status>& stock);
  void explain(const Restoration& plan, const std::vector<Version>& on_disk);
  void begin(const Restoration& plan, const std::vector<Status>& stock);
  void advance(bool with_seats);
  void note_seats(const std::vector<Status>& statuses);

  const job::KeepSpec& spec_;
  job::Membership membership_;
  Setbacks& setbacks_;
  LastSave& last_save_;
  AskAll ask_all_;
  os::Timer pause_;
  std::shared_ptr<char> alive_ = std::make_shared<char>();
  std::vector<Seat> seats_;

  bool with_disk_;
  bool found_a_save_ = false;
  bool setbacks_considered_ = false;
  std::optional<std::int64_t> below_step_;
  std::string story_;

  std::optional<Agreement> agreement_;  ///< once all nodes have begun
  bool wanted_ = false;
  bool advancing_ = false;
  bool exhausted_ = false;
};

/// Whether nothing can have been kept before, so that each node may begin without an order.
inline bool starts_afresh(const job::KeepSpec& spec, const job::Membership& membership) {
  return membership.attempt == 0 && !spec.folder;
}

}  // namespace launch::keep
