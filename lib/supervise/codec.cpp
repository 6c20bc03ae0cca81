#include "supervise/codec.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace launch::supervise {
namespace {

using Json = nlohmann::json;

// Each type is a list of its fields, named once here for both directions.
template <typename Visit>
void fields(Complaint& it, const Visit& visit) {
  visit(it.message, it.time, it.about_peer, it.vague, it.error_file);
}
template <typename Visit>
void fields(RankResult& it, const Visit& visit) {
  visit(it.rank, it.local_rank, it.pid, it.host, it.status, it.signal, it.told_to_stop,
        it.killed_by_us, it.started_at, it.ended_at, it.peak_memory, it.complaint, it.expired_timer,
        it.out_of_memory, it.last_lines, it.log_folder, it.wanted_input);
}
template <typename Visit>
void fields(Interruption& it, const Visit& visit) {
  visit(it.cause, it.exit_code, it.message, it.detail, it.rank, it.host, it.time);
}
template <typename Visit>
void fields(KilledProcess& it, const Visit& visit) {
  visit(it.pid, it.name, it.host, it.signal);
}
template <typename Visit>
void fields(NodeResult& it, const Visit& visit) {
  visit(it.attempt, it.ranks, it.interruptions, it.killed);
}
template <typename Visit>
void fields(RootCause& it, const Visit& visit) {
  visit(it.rank, it.host, it.reason, it.message, it.headline, it.detail, it.certain);
}
template <typename Visit>
void fields(Verdict& it, const Visit& visit) {
  visit(it.attempt, it.restart, it.delay, it.exit_code, it.ledger.restarts,
        it.ledger.quick_failures, it.root_cause, it.ranks, it.killed);
}

template <typename T>
constexpr bool kIsPlain = std::is_scalar_v<T> || std::is_same_v<T, std::string>;

template <typename T>
Json write(T& value) {
  Json json;
  if constexpr (kIsPlain<T>) {
    json = value;
  } else if constexpr (std::is_same_v<T, Duration>) {
    json = value.count();
  } else if constexpr (requires { value.has_value(); }) {
    if (value) json = write(*value);
  } else if constexpr (requires { value.size(); }) {
    json = Json::array();
    for (auto& item : value) json.push_back(write(item));
  } else {
    fields(value, [&](auto&... field) { (json.push_back(write(field)), ...); });
  }
  return json;
}

template <typename T>
void read(const Json& json, T& value) {
  if constexpr (kIsPlain<T>) {
    json.get_to(value);
  } else if constexpr (std::is_same_v<T, Duration>) {
    value = std::clamp(Duration(json.get<Duration::rep>()), Duration(), kLongestDuration);
  } else if constexpr (requires { value.has_value(); }) {
    if (!json.is_null()) read(json, value.emplace());
  } else if constexpr (requires { value.size(); }) {
    for (const auto& item : json) read(item, value.emplace_back());
  } else {
    std::size_t index = 0;
    fields(value, [&](auto&... field) { (read(json.at(index++), field), ...); });
  }
}

template <typename T>
std::string to_bytes(T value) {
  return write(value).dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <typename T>
T from_bytes(std::string_view bytes) {
  try {
    T value;
    read(Json::parse(bytes), value);
    return value;
  } catch (const Json::exception& error) {
    throw launcher_error("another launcher sent an outcome that cannot be read: {}", error.what());
  }
}

}  // namespace

std::string encode(const NodeResult& result) {
  return to_bytes(result);
}
std::string encode(const Verdict& verdict) {
  return to_bytes(verdict);
}
NodeResult decode_node_result(std::string_view bytes) {
  return from_bytes<NodeResult>(bytes);
}
Verdict decode_verdict(std::string_view bytes) {
  return from_bytes<Verdict>(bytes);
}

}  // namespace launch::supervise
