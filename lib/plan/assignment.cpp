#include "plan/assignment.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/text.hpp"

namespace launch::plan {

GpuAssignment::GpuAssignment(const job::PlacementSpec& spec, VisibleGpus visible, int ranks)
    : visible_(std::move(visible)),
      devices_(spec.gpus ? choose_gpus(visible_, *spec.gpus) : visible_.devices),
      ranks_(ranks),
      per_rank_(spec.gpus_per_rank.value_or(1)),
      isolated_(spec.gpus_per_rank || spec.virtual_local_rank),
      narrowed_(spec.gpus.has_value()),
      // --virtual-local-rank alone keeps torchrun's spelling.
      by_uuid_(visible_.needs_uuids && (spec.gpus || spec.gpus_per_rank)) {
  if (!isolated_) return;
  if (!spec.gpus_per_rank && visible_.trusted && !visible_.inherited) {
    // torchrun numbers the devices without looking, and there may be a driver that we do not know.
    for (int rank = 0; rank < ranks; ++rank) devices_.push_back({std::to_string(rank)});
  }
  const std::int64_t needed = static_cast<std::int64_t>(ranks) * per_rank_;
  if (needed <= std::ssize(devices_)) return;
  throw usage_error(
      "{} needs {} for {}, but the job has {}; use fewer ranks, or --nproc gpu",
      spec.gpus_per_rank ? sformat("--gpus-per-rank {}", per_rank_) : "--virtual-local-rank",
      count_of(needed, "GPU"), count_of(ranks, "rank"),
      narrowed_ ? sformat("{} (--gpus {})", devices_.size(), *spec.gpus) : describe(visible_));
}

std::vector<Device> GpuAssignment::own(int rank) const {
  if (first_of(rank) >= std::ssize(devices_)) return {};
  return {devices_.begin() + first_of(rank), devices_.begin() + first_of(rank + 1)};
}

std::vector<std::string> GpuAssignment::names(const std::vector<Device>& devices) const {
  std::vector<std::string> list;
  for (const auto& device : devices) {
    list.push_back(by_uuid_ && !device.uuid.empty() ? device.uuid : device.name);
  }
  return list;
}

std::vector<std::string> GpuAssignment::names_of(int rank) const {
  return names(own(rank));
}

std::vector<int> GpuAssignment::cpus_near(int rank) const {
  std::set<int> cpus;
  for (const auto& device : own(rank))
    cpus.insert(device.near_cpus.begin(), device.near_cpus.end());
  return {cpus.begin(), cpus.end()};
}

Environment GpuAssignment::variables_of(int rank) const {
  Environment env;
  if (isolated_ || narrowed_) {
    const std::string list = join(isolated_ ? names_of(rank) : names(devices_), ",");
    for (const auto& variable : visible_.variables) env[variable] = list;
  }
  if (first_of(rank) < std::ssize(devices_)) {
    env["LAUNCH_DEVICE"] = std::to_string(isolated_ ? 0 : rank);
  }
  return env;
}

std::vector<std::string> GpuAssignment::reasons() const {
  if (devices_.empty()) return {describe(visible_)};
  const std::string chosen = narrowed_ ? sformat("--gpus picks {} of ", devices_.size()) : "";
  std::vector<std::string> lines{
      sformat("{}{}{}: {}", chosen, describe(visible_), visible_.trusted ? ", taken on trust" : "",
              isolated_ ? sformat("each rank sees only its own {}", per_rank_)
                        : "each rank sees all, and LAUNCH_DEVICE names its own")};
  if (!isolated_ && ranks_ > std::ssize(devices_)) {
    lines.push_back(
        sformat("no GPU is left for {}", count_of(ranks_ - std::ssize(devices_), "rank")));
  }
  return lines;
}

std::vector<std::string> GpuAssignment::warnings() const {
  auto lines = visible_.warnings;
  const auto instances = std::count_if(devices_.begin(), devices_.end(),
                                       [](const Device& device) { return device.is_instance(); });
  if (instances > 1 && (isolated_ ? per_rank_ : ranks_) > 1) {
    lines.emplace_back(
        "most drivers show a process only its first MIG instance; use --gpus-per-rank 1");
  }
  return lines;
}

}  // namespace launch::plan
