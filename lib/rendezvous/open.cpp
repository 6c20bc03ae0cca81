#include <utility>

#include "base/log.hpp"
#include "rendezvous/cluster.hpp"
#include "rendezvous/network.hpp"
#include "rendezvous/settings.hpp"
#include "rendezvous/solo.hpp"

namespace launch::rendezvous {
namespace {

// Once, though the options are read for the preload server's plan too, and again after an error.
void warn(const std::vector<std::string>& warnings) {
  static bool warned = false;
  if (std::exchange(warned, true)) return;
  for (const auto& warning : warnings) log::say_line(warning);
}

Settings read_and_warn(const job::JobSpec& spec) {
  Settings settings = read_settings(spec);
  warn(settings.warnings);
  return settings;
}

}  // namespace

std::unique_ptr<Cluster> open_cluster(const Context& context, Cluster::Events events) {
  if (!spans_nodes(context.spec.rendezvous)) {
    read_token(context.spec.rendezvous, {});  // unused, but a slip in it is still an error
    warn(solo_warnings(context.spec));
    return open_solo(context, std::move(events));
  }
  std::string token = read_token(context.spec.rendezvous, context.env);
  return open_network(context, read_and_warn(context.spec), std::move(token), std::move(events));
}

job::Membership foresee_membership(const job::JobSpec& spec, int rank_count) {
  // Not before a real run, since a pipe can be read only once.
  if (spec.dry_run) read_token(spec.rendezvous, {});
  if (!spans_nodes(spec.rendezvous)) {
    warn(solo_warnings(spec));
    return foresee_solo(spec, rank_count);
  }
  const Settings settings = read_and_warn(spec);
  // The most nodes that the job may have, all like this one.
  const int nodes = settings.max_nodes;
  const int launcher = std::min(settings.node_rank.value_or(0), nodes - 1);
  const auto [group_rank, groups] = spec.rendezvous.host_slot.value_or(std::pair(launcher, nodes));
  job::Membership membership{.launcher = launcher,
                             .launchers = nodes,
                             .group_rank = group_rank,
                             .group_size = groups,
                             .first_rank = launcher * rank_count,
                             .world_size = nodes * rank_count,
                             .run_id = settings.run_id,
                             .master_addr = settings.local_addr.value_or("127.0.0.1"),
                             .master_port = settings.store_port};
  membership.role_first_rank = membership.first_rank;
  membership.role_size = membership.world_size;
  if (settings.uses_etcd()) return membership;
  membership.master_addr = settings.endpoints.front().host;
  if (settings.store == job::StoreHost::kLauncher) membership.master_port = settings.port(0);
  return membership;
}

}  // namespace launch::rendezvous
