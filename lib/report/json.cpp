#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "report/report.hpp"

namespace launch::report {
namespace {

using Json = nlohmann::ordered_json;

Json or_null(const std::optional<int>& number) {
  return number ? Json(*number) : Json();
}
Json or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

Json describe(const std::optional<supervise::Collective>& collective) {
  if (!collective) return nullptr;
  return {{"group", or_null(collective->group)},
          {"number", collective->number},
          {"operation", collective->operation}};
}

Json describe(const std::optional<supervise::RootCause>& cause) {
  if (!cause) return nullptr;
  return {{"rank", or_null(cause->rank)},     {"host", cause->host},
          {"reason", name_of(cause->reason)}, {"message", cause->message},
          {"headline", cause->headline},      {"detail", cause->detail},
          {"certain", cause->certain},        {"collective", describe(cause->collective)},
          {"remark", or_null(cause->remark)}};
}

Json describe(const supervise::RankResult& rank, const supervise::Verdict& verdict) {
  return {{"rank", rank.rank},
          {"local_rank", rank.local_rank},
          {"host", rank.host},
          {"pid", rank.pid},
          {"status", or_null(rank.status)},
          {"signal", rank.signal != 0 ? Json(rank.signal) : Json()},
          {"outcome", outcome_of(rank, verdict)},
          {"error", or_null(rank.complaint ? rank.complaint->message : "")},
          {"started_at", rank.started_at},
          {"ended_at", rank.ended_at},
          {"peak_memory_bytes", rank.peak_memory},
          {"log_folder", or_null(rank.log_folder)}};
}

Json describe(const supervise::KilledProcess& process) {
  return {{"name", process.name},
          {"pid", process.pid},
          {"host", process.host},
          {"signal", process.signal}};
}

std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string to_json(const Outcome& outcome) {
  Json attempts = Json::array();
  for (const auto& verdict : outcome.attempts) {
    Json ranks = Json::array();
    for (const auto& rank : verdict.ranks) ranks.push_back(describe(rank, verdict));
    Json killed = Json::array();
    for (const auto& process : verdict.killed) killed.push_back(describe(process));
    attempts.push_back({{"attempt", verdict.attempt},
                        {"exit_code", verdict.exit_code},
                        {"root_cause", describe(verdict.root_cause)},
                        {"ranks", std::move(ranks)},
                        {"killed", std::move(killed)}});
  }
  return dump({{"version", 1},
               {"run_id", or_null(outcome.run_id)},
               {"exit_code", outcome.last.exit_code},
               {"restarts", outcome.last.ledger.restarts},
               {"started_at", outcome.started_at},
               {"ended_at", outcome.ended_at},
               {"root_cause", describe(outcome.last.root_cause)},
               {"attempts", std::move(attempts)}});
}

std::string to_error_file(const Outcome& outcome) {
  const auto& cause = *outcome.last.root_cause;
  const auto seconds = std::to_string(static_cast<std::int64_t>(outcome.ended_at));
  Json file{{"message",
             {{"message", cause.message},
              {"extraInfo", {{"py_callstack", cause.detail}, {"timestamp", seconds}}}}}};
  for (const auto& rank : outcome.last.ranks) {
    if (rank.rank != cause.rank || !rank.complaint) continue;
    Json own = Json::parse(rank.complaint->error_file, nullptr, false);
    if (own.contains("message") && own["message"].is_object()) file = std::move(own);
  }
  file["message"]["errorCode"] = outcome.last.exit_code;
  return dump(file);
}

}  // namespace launch::report
