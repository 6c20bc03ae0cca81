#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "job/spec.hpp"

/// How the roles of a job refer to each other.
namespace launch::job {

/// `${server.address}`; or `${port}`, which names no role and means the one that says it.
struct Reference {
  std::string role;
  std::string field;  ///< address, host, port, replica or replicas
};

using Resolver = std::function<std::string(const Reference&)>;

/// Replaces each reference. All else stays, such as `${local_rank}` and Hydra's `${model.size}`.
std::string expand_references(std::string_view text, const Resolver& value_of);

/// The same, in every text of a role that may hold references.
void expand_references(JobSpec& role, const Resolver& value_of);

/// "server", or "trainer.1" for a role with several replicas.
std::string part_name(const JobSpec& role, int replica);

/// Those of all replicas of all roles.
std::vector<std::string> part_names(const JobSpec& job);

/// Those of the roles that are services.
std::vector<std::string> service_names(const JobSpec& job);

/// Whether a role, or a job or any role of it, has a payload that comes from standard input.
bool reads_input_as_payload(const JobSpec& spec);

/// Whether its own options ask for the launcher's standard input.
bool wants_input(const JobSpec& role);

/// Refuses roles that could never run together. Throws Error.
void validate_roles(const JobSpec& job);

}  // namespace launch::job
