#include "rendezvous/cluster.hpp"
#include "rendezvous/solo.hpp"

namespace launch::rendezvous {

job::Membership foresee_membership(const job::JobSpec& spec, int rank_count) {
  if (spans_nodes(spec.rendezvous)) throw usage_error("--nnodes above 1 is not supported yet");
  return foresee_solo(spec, rank_count);
}

std::unique_ptr<Cluster> open_cluster(const Context& context, Cluster::Events events) {
  foresee_membership(context.spec, context.rank_count);
  return open_solo(context, std::move(events));
}

}  // namespace launch::rendezvous
