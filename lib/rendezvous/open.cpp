#include "base/log.hpp"
#include "rendezvous/cluster.hpp"
#include "rendezvous/network.hpp"
#include "rendezvous/settings.hpp"
#include "rendezvous/solo.hpp"

namespace launch::rendezvous {
namespace {

// A launcher that meets nobody has no use for these settings, but a slip in them is still an error.
void check_unused(const job::JobSpec& spec) {
  if (!spec.rendezvous.conf.empty()) read_settings(spec);
  if (spec.rendezvous.token_file) read_token(spec.rendezvous, {});
}

Settings read_and_warn(const job::JobSpec& spec) {
  Settings settings = read_settings(spec);
  for (const auto& warning : settings.warnings) log::say_line(warning);
  return settings;
}

}  // namespace

std::unique_ptr<Cluster> open_cluster(const Context& context, Cluster::Events events) {
  if (!spans_nodes(context.spec.rendezvous)) {
    check_unused(context.spec);
    return open_solo(context, std::move(events));
  }
  std::string token = read_token(context.spec.rendezvous, context.env);
  return open_network(context, read_and_warn(context.spec), std::move(token), std::move(events));
}

job::Membership foresee_membership(const job::JobSpec& spec, int rank_count) {
  if (!spans_nodes(spec.rendezvous)) {
    check_unused(spec);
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
