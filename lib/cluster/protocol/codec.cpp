// What the launchers' messages put on the wire. Any change raises rpc::kProtocolVersion.

#include "cluster/protocol/messages.hpp"
#include "rpc/cbor.hpp"
#include "supervise/calls_json.hpp"

namespace launch::supervise {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Whereabouts, place, waits_for_peers, groups)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Collective, group, number, operation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Complaint, message, time, about_peer, vague, error_file,
                                   ambiguous, later_words, timed_out_in)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankResult, rank, local_rank, pid, host, status, signal,
                                   told_to_stop, killed_by_us, started_at, ended_at, peak_memory,
                                   complaint, expired_timer, out_of_memory, last_lines, log_folder,
                                   wanted_input, whereabouts, fell_with_others)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Interruption, cause, exit_code, message, detail, rank, host,
                                   time, certain, collective, silence)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KilledProcess, pid, name, host, signal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NodeResult, attempt, ranks, interruptions, killed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RootCause, rank, host, reason, message, headline, detail,
                                   certain, collective, remark, silence)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ledger, restarts, quick_failures)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Verdict, attempt, restart, delay, exit_code, ledger, root_cause,
                                   ranks, killed)

}  // namespace launch::supervise

namespace launch::cluster {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Term, name, value)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PayloadInfo, name, size)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Hello, id, host, terms, node_rank, rank_count, role, address,
                                   reached, ticket, running, searching)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Unjudged, attempt, launcher, launchers, restarts, result)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Ready, payloads, unjudged)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Prepared, serial, store_port, payloads, problem)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Alert, attempt, alarm)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Finished, result, sent_at, clock_lead)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Impatient, waited)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Trouble, exit_code, why, cause)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Leave, trouble)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Welcome, job)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Notice, text)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Prepare, serial, serves_store, fetch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(World, attempt, ledger, ticket, launcher, launchers, first_rank,
                                   world_size, role_first_rank, role_size, master_addr, master_port,
                                   sent_at)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Judged, verdict)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Dismissal, exit_code, why, other_job)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Host, name, id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Question, text, limit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Response, launcher, host, body)

}  // namespace launch::cluster

LAUNCH_WIRE_TYPE(launch::supervise::Verdict);
LAUNCH_WIRE_TYPE(launch::cluster::ToCoordinator);
LAUNCH_WIRE_TYPE(launch::cluster::ToMember);
LAUNCH_WIRE_TYPE(launch::cluster::Host);
LAUNCH_WIRE_TYPE(launch::cluster::Question);
LAUNCH_WIRE_TYPE(std::vector<launch::cluster::Response>);
