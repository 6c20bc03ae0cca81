#include "keep/agreement.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace launch::keep {
namespace {

constexpr Duration kAfterFailedCopy = 5s;

// Nothing until every node has finished with `version`; then whether all did well.
std::optional<bool> outcome_of(const Version& version, const std::vector<Status>& statuses,
                               std::optional<Finished> Status::* task) {
  bool well = true;
  for (const auto& status : statuses) {
    const auto& finished = status.*task;
    if (!finished || finished->version != version) return std::nullopt;
    well = well && finished->well;
  }
  return well;
}

}  // namespace

Agreement::Agreement(Settings settings, std::optional<Version> restored, LastSave last_save)
    : settings_(settings), pins_{.agreed = restored}, last_save_(last_save) {}

void Agreement::hear(const std::vector<Status>& statuses, TimePoint now) {
  agree(statuses);
  const auto serves = [](const Status& status) { return status.seat.port != 0; };
  if (settings_.copies && std::ranges::all_of(statuses, serves)) go_on_copying(statuses, now);
  if (settings_.save_every) go_on_saving(statuses, now);
}

void Agreement::agree(const std::vector<Status>& statuses) {
  for (const auto& version : statuses.front().whole) {
    const auto has_it = [&](const Status& status) {
      return std::ranges::count(status.whole, version) > 0;
    };
    if (version > pins_.agreed && std::ranges::all_of(statuses, has_it)) pins_.agreed = version;
  }
}

void Agreement::go_on_copying(const std::vector<Status>& statuses, TimePoint now) {
  if (pins_.copying) {
    const auto well = outcome_of(*pins_.copying, statuses, &Status::copy);
    if (!well) return;
    if (*well) pins_.copied = pins_.copying;
    next_copy_ = *well ? now : now + kAfterFailedCopy;
    pins_.copying.reset();
  }
  // Every node has its own copy of a replicated version.
  const bool wanted = pins_.agreed > pins_.copied && !pins_.agreed->replicated();
  if (wanted && now >= next_copy_) pins_.copying = pins_.agreed;
}

void Agreement::go_on_saving(const std::vector<Status>& statuses, TimePoint now) {
  if (!pins_.saving) {
    const bool due = now - last_save_.tried >= *settings_.save_every;
    if (due && pins_.agreed > last_save_.version) pins_.saving = pins_.agreed;
    return;
  }
  const auto well = outcome_of(*pins_.saving, statuses, &Status::save);
  if (!well) return;
  if (*well) prune_before_ = std::exchange(last_save_.version, pins_.saving);
  pins_.saving.reset();
  last_save_.tried = now;
}

std::vector<int> copied_by(int launcher, const std::vector<Seat>& seats, int copies) {
  // A host's launchers are neighbours, so a stride of the most on one host leads to another.
  const int count = static_cast<int>(seats.size());
  std::map<std::string, int> on_host;
  int stride = 1;
  for (const auto& seat : seats) stride = std::max(stride, ++on_host[seat.host]);
  if (on_host.size() == 1) stride = 1;
  std::vector<int> others;
  for (int copy = 1; copy <= copies && copy * stride < count; ++copy)
    others.push_back((launcher + copy * stride) % count);
  return others;
}

}  // namespace launch::keep
