#include "plan/plan.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "base/error.hpp"
#include "base/text.hpp"

namespace launch::plan {
namespace {

constexpr const char* kAsyncErrors = "TORCH_NCCL_ASYNC_ERROR_HANDLING";
constexpr const char* kJaxDevices = "JAX_LOCAL_DEVICE_IDS";

Environment torchrun_variables(const job::JobSpec& spec, const job::Membership& membership,
                               const Placement& placement, const RankPlan& rank) {
  const auto number = [](int value) { return std::to_string(value); };
  return {
      {"RANK", number(rank.rank)},
      {"ROLE_RANK", number(rank.rank - membership.first_rank + membership.role_first_rank)},
      {"LOCAL_RANK", number(spec.placement.virtual_local_rank ? 0 : rank.seat.local_rank)},
      {"GROUP_RANK", number(membership.group_rank)},
      {"WORLD_SIZE", number(membership.world_size)},
      {"ROLE_WORLD_SIZE", number(membership.role_size)},
      {"LOCAL_WORLD_SIZE", number(placement.local_world_size)},
      {"GROUP_WORLD_SIZE", number(membership.group_size)},
      {"ROLE_NAME", spec.role},
      {"MASTER_ADDR", membership.master_addr},
      {"MASTER_PORT", number(membership.master_port)},
      {"TORCHELASTIC_RUN_ID", membership.run_id},
      {"TORCHELASTIC_RESTART_COUNT", number(membership.restarts)},
      {"TORCHELASTIC_MAX_RESTARTS", number(spec.supervision.restarts.max_restarts)},
      {"TORCHELASTIC_USE_AGENT_STORE",
       spec.rendezvous.store == job::StoreHost::kLauncher ? "True" : "False"},
      {"TORCHELASTIC_SIGNALS_TO_HANDLE", spec.supervision.signals_to_handle},
  };
}

// With the first, its CPU collectives use shared memory. By the others it picks who writes a
// checkpoint.
Environment deepspeed_variables(const job::Membership& membership, const Placement& placement) {
  return {{"LOCAL_SIZE", std::to_string(placement.local_world_size)},
          {"CROSS_RANK", std::to_string(membership.group_rank)},
          {"CROSS_SIZE", std::to_string(membership.group_size)}};
}

// JAX would otherwise use one GPU for each process.
std::string all_indices(const Seat& seat) {
  std::vector<std::string> indices;
  while (indices.size() < seat.gpus.size()) indices.push_back(std::to_string(indices.size()));
  return join(indices, ",");
}

// Only the forms with braces: a value may be a password, with any number of dollar signs.
std::string expand_value(std::string_view text, const RankPlan& rank) {
  return replace_all(replace_all(text, "${rank}", std::to_string(rank.rank)), "${local_rank}",
                     std::to_string(rank.seat.local_rank));
}

}  // namespace

std::vector<std::string> argv_of(const job::JobSpec& spec, const job::Command& command,
                                 int local_rank) {
  const auto value_of = [&](std::string_view name) {
    return name == "local_rank" ? std::optional(std::to_string(local_rank)) : std::nullopt;
  };
  auto argv = command.head;
  for (const auto& arg : spec.program.args) argv.push_back(substitute(arg, value_of));
  return argv;
}

Plan make_plan(const job::JobSpec& spec, const job::Command& command, const Placement& placement,
               const job::Membership& membership, const Environment& inherited,
               const std::vector<Environment>& files) {
  Plan plan{.argv = [spec, command](int local_rank) { return argv_of(spec, command, local_rank); },
            .reasons = placement.reasons,
            .warnings = placement.warnings};
  for (const auto& seat : placement.seats) {
    RankPlan rank{.rank = membership.first_rank + static_cast<int>(plan.ranks.size()),
                  .seat = seat};
    rank.env = torchrun_variables(spec, membership, placement, rank);
    Environment users;
    for (const auto& [name, value] : spec.env) {
      if (rank.env.contains(name)) {
        throw usage_error(
            "--env cannot set {}, by which the ranks find each other; use the option for it", name);
      }
      users[name] = expand_value(value, rank);
    }
    // Each adds only what those before it left open. The seat has already given way to the user's
    // own thread counts, and narrows the user's list of GPUs.
    rank.env.insert(seat.env.begin(), seat.env.end());
    rank.env.merge(users);
    rank.env.merge(deepspeed_variables(membership, placement));
    if (spec.placement.gpus_per_rank > 1 && !inherited.contains(kJaxDevices))
      rank.env.emplace(kJaxDevices, all_indices(seat));
    if (!files.empty()) rank.env.merge(Environment(files.at(plan.ranks.size())));
    if (!inherited.contains(kAsyncErrors)) rank.env.emplace(kAsyncErrors, "1");
    plan.ranks.push_back(std::move(rank));
  }
  return plan;
}

std::vector<std::string> merge_environment(const Environment& inherited, const Environment& set) {
  // The token is a secret. The others describe a rank of an outer job, if we run inside one.
  constexpr std::array<std::string_view, 4> kWithheld{"LAUNCH_TOKEN", "LAUNCH_KEEP",
                                                      "LAUNCH_HEARTBEAT", "LAUNCH_DEVICE"};
  std::vector<std::string> entries;
  entries.reserve(inherited.size() + set.size());
  const auto add = [&](const std::string& name, const std::string& value) {
    std::string& entry = entries.emplace_back();
    entry.reserve(name.size() + value.size() + 1);
    entry.append(name).append("=").append(value);
  };
  for (const auto& [name, value] : inherited) {
    if (!set.contains(name) &&
        std::find(kWithheld.begin(), kWithheld.end(), name) == kWithheld.end())
      add(name, value);
  }
  for (const auto& [name, value] : set) add(name, value);
  return entries;
}

}  // namespace launch::plan
