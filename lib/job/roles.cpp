#include "job/roles.hpp"

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace launch::job {
namespace {

constexpr std::size_t kLongestReference = 64;

std::optional<Reference> read_reference(std::string_view inside) {
  const auto dot = inside.find('.');
  const std::string field(inside.substr(dot + 1));
  const bool is_place = field == "address" || field == "host" || field == "port";
  if (dot != std::string_view::npos)
    return is_place ? std::optional(Reference{std::string(inside.substr(0, dot)), field})
                    : std::nullopt;
  if (field == "port" || field == "replica" || field == "replicas") return Reference{"", field};
  return std::nullopt;
}

// Replaces each ${...} for whose inside `value_of` has a text.
template <typename ValueOf>
std::string replace_braces(std::string_view text, const ValueOf& value_of) {
  std::string expanded;
  while (!text.empty()) {
    const auto close =
        text.starts_with("${") ? text.substr(0, kLongestReference).find('}') : text.npos;
    const auto value = close == text.npos ? std::nullopt : value_of(text.substr(2, close - 2));
    // "$$" is how an argument says "$", so what follows it is no reference.
    const std::size_t taken = value ? close + 1 : text.starts_with("$$") ? 2 : 1;
    expanded += value ? std::string_view(*value) : text.substr(0, taken);
    text.remove_prefix(taken);
  }
  return expanded;
}

// Those that may hold references.
std::vector<std::string*> texts_of(JobSpec& role) {
  std::vector<std::string*> texts;
  for (auto& word : role.program.args) texts.push_back(&word);
  for (auto& [name, value] : role.env) texts.push_back(&value);
  for (auto& source : role.payloads.sources) texts.push_back(&source.path);
  for (auto* text : {&role.as_role.ready, &role.supervision.health_check}) {
    if (*text) texts.push_back(&**text);
  }
  return texts;
}

// Much stricter than `nearest`, since Hydra's ${trainer.loss} and ${trainer.cost} must pass.
std::optional<std::string> field_meant_by(const std::string& word, bool of_role) {
  const std::string typed = of_role ? lower(word) : word;
  if (of_role && (typed == "addr" || nearest(typed, {"address"}))) return "address";
  if (of_role && typed == "hostname") return "host";
  const auto fields = of_role ? std::vector<std::string>{"host", "port"}
                              : std::vector<std::string>{"port", "replica", "replicas"};
  for (const auto& field : fields) {
    if (typed.empty() || typed.front() != field.front()) continue;
    const auto [shorter, longer] =
        std::minmax(typed, field, [](const auto& a, const auto& b) { return a.size() < b.size(); });
    bool one_letter_off = false;
    for (std::size_t i = 0; i < longer.size(); ++i)
      one_letter_off |= std::string(longer).erase(i, 1) == shorter;
    // A word without a role may be a shell's variable, such as ${ports}.
    if (std::ranges::is_permutation(typed, field) || (of_role && one_letter_off)) return field;
  }
  return std::nullopt;
}

// It would reach the program as text, and fail there in some way that names no cause.
void refuse_near_miss(const JobSpec& job, const JobSpec& role, std::string_view inside) {
  if (read_reference(inside)) return;
  const auto dot = inside.find('.');
  const bool of_role = dot != inside.npos;
  if (of_role && std::ranges::count(job.roles, inside.substr(0, dot), &JobSpec::role) == 0) return;
  const auto field = field_meant_by(std::string(inside.substr(dot + 1)), of_role);
  if (!field) return;
  throw usage_error(
      "role {0}: ${{{1}}} is no reference; did you mean ${{{2}{3}}}? In an argument, $${{{1}}} "
      "gives the text itself",
      role.role, inside, inside.substr(0, dot + 1), *field);
}

const JobSpec& find_role(const JobSpec& job, const std::string& name, const std::string& where) {
  const auto found = std::ranges::find(job.roles, name, &JobSpec::role);
  if (found != job.roles.end()) return *found;
  std::vector<std::string> names;
  for (const auto& role : job.roles) names.push_back(role.role);
  const auto meant = nearest(name, names);
  throw usage_error(
      "{} names no role; {}", where,
      meant ? sformat("did you mean {}?", *meant) : "the roles are " + list_some(names));
}

// `path` leads to `role`. Those in `cleared` are known to lead to no cycle.
void refuse_cycle(const JobSpec& job, const JobSpec& role, std::vector<std::string>& path,
                  std::set<std::string>& cleared) {
  if (cleared.contains(role.role)) return;
  if (const auto again = std::ranges::find(path, role.role); again != path.end()) {
    throw usage_error("role {0} could never start: {1} after {0}; take one out of \"after\"",
                      role.role, join({again, path.end()}, " after "));
  }
  path.push_back(role.role);
  for (const auto& name : role.as_role.after) {
    const auto where = sformat("role {}: \"{}\" in \"after\"", role.role, shorten(name, 60));
    refuse_cycle(job, find_role(job, name, where), path, cleared);
  }
  path.pop_back();
  cleared.insert(role.role);
}

void validate_nodes(const JobSpec& job, const JobSpec& role) {
  const int job_nodes = job.rendezvous.standalone ? 1 : job.rendezvous.max_nodes;
  const auto& nodes = role.as_role.nodes;
  if (nodes && *nodes->rbegin() >= job_nodes) {
    throw usage_error("role {}: \"nodes\" has node rank {}, but the job has {}; they count from 0",
                      role.role, *nodes->rbegin(), count_of(job_nodes, "node"));
  }
  const int own = nodes ? static_cast<int>(nodes->size()) : job_nodes;
  const int replicas = role.as_role.replicas.value_or(1);
  if (own % replicas != 0 && replicas % own != 0) {
    throw usage_error("role {}: {} cannot share {} evenly; change \"replicas\" or \"nodes\"",
                      role.role, count_of(replicas, "replica"), count_of(own, "node"));
  }
}

void validate_role(const JobSpec& job, const JobSpec& role) {
  if (role.as_role.ready_timeout && !role.as_role.ready)
    throw usage_error("role {}: \"ready-timeout\" limits the wait for \"ready\"; give that too",
                      role.role);
  validate_nodes(job, role);
  JobSpec copy = role;
  for (const std::string* text : texts_of(copy)) {
    replace_braces(*text, [&](std::string_view inside) {
      refuse_near_miss(job, role, inside);
      return std::optional<std::string>();
    });
  }
  expand_references(copy, [&](const Reference& reference) {
    if (!reference.role.empty())
      find_role(job, reference.role,
                sformat("role {}: ${{{}.{}}}", role.role, reference.role, reference.field));
    return std::string();
  });
}

void refuse_what_roles_lack(const JobSpec& job) {
  const auto refuse_if = [](bool wrong, const char* what, const char* cure) {
    if (wrong) throw usage_error("\"roles\" cannot go with {}; {}", what, cure);
  };
  const RendezvousSpec& meeting = job.rendezvous;
  refuse_if(!job.program.name.empty(), "a command of the job's own", "make it a role");
  refuse_if(meeting.min_nodes < meeting.max_nodes, "an elastic job", "give --nnodes one number");
  refuse_if(meeting.backend == Backend::kEtcd || meeting.backend == Backend::kEtcdV2, "etcd",
            "use --rdzv-backend static or c10d");
  refuse_if(job.placement.task_slot.has_value(), "several tasks on a node",
            "add --ntasks-per-node 1 to srun");
  refuse_if(job.parent_fd.has_value(), "--parent-fd", "drop it");
}

// Adds the roles that must have ended before `role` starts.
void add_ended_before(const JobSpec& job, const JobSpec& role, std::set<std::string>& ended,
                      std::set<std::string>& seen) {
  for (const auto& name : role.as_role.after) {
    if (!seen.insert(name).second) continue;
    const JobSpec& earlier = find_role(job, name, "");
    if (!earlier.as_role.service && !earlier.as_role.ready) ended.insert(name);
    add_ended_before(job, earlier, ended, seen);
  }
}

void refuse_service_after_the_end(const JobSpec& job, const JobSpec& service) {
  std::set<std::string> ended;
  std::set<std::string> seen;
  add_ended_before(job, service, ended, seen);
  const auto still_runs = [&](const JobSpec& role) {
    return !role.as_role.service && !ended.contains(role.role);
  };
  if (std::ranges::any_of(job.roles, still_runs)) return;
  throw usage_error(
      "role {} could never start: it waits for the end of {}, which ends the job; change "
      "\"after\", or give that role a \"ready\" check",
      service.role, list_some({ended.begin(), ended.end()}));
}

}  // namespace

std::string expand_references(std::string_view text, const Resolver& value_of) {
  return replace_braces(text, [&](std::string_view inside) -> std::optional<std::string> {
    const auto reference = read_reference(inside);
    return reference ? std::optional(value_of(*reference)) : std::nullopt;
  });
}

void expand_references(JobSpec& role, const Resolver& value_of) {
  for (std::string* text : texts_of(role)) *text = expand_references(*text, value_of);
}

void validate_roles(const JobSpec& job) {
  refuse_what_roles_lack(job);
  if (std::ranges::all_of(job.roles, [](const JobSpec& role) { return role.as_role.service; }))
    throw usage_error(
        "every role is a service, so the job would end at once; take \"service\" off the one to "
        "wait for");
  int replicas = 0;
  int readers = 0;
  std::set<std::string> cleared;
  for (const auto& role : job.roles) {
    validate_role(job, role);
    std::vector<std::string> path;
    refuse_cycle(job, role, path, cleared);
    replicas += role.as_role.replicas.value_or(1);
    if (wants_input(role))
      readers += reads_input_as_payload(role) ? role.as_role.replicas.value_or(1) : 1;
    if (readers > 1)
      throw usage_error(
          "role {}: standard input can have only one reader; set \"stdin\" or the payload in one "
          "role alone",
          role.role);
  }
  if (replicas > RoleSpec::kMostReplicas)
    throw usage_error("the roles have {} replicas, and a job may have {}", replicas,
                      RoleSpec::kMostReplicas);
  for (const auto& role : job.roles) {
    if (role.as_role.service) refuse_service_after_the_end(job, role);
  }
}

std::string part_name(const JobSpec& role, int replica) {
  return role.as_role.replicas > 1 ? sformat("{}.{}", role.role, replica) : role.role;
}

std::vector<std::string> part_names(const JobSpec& job) {
  std::vector<std::string> names;
  for (const auto& role : job.roles) {
    for (int replica = 0; replica < role.as_role.replicas.value_or(1); ++replica)
      names.push_back(part_name(role, replica));
  }
  return names;
}

std::vector<std::string> service_names(const JobSpec& job) {
  std::vector<std::string> names;
  for (const auto& role : job.roles) {
    if (role.as_role.service) names.push_back(role.role);
  }
  return names;
}

bool reads_input_as_payload(const JobSpec& spec) {
  const auto is_input = [](const PayloadSource& source) {
    return source.path == "-" || source.path == "/dev/stdin";
  };
  return std::ranges::any_of(spec.payloads.sources, is_input) ||
         std::ranges::any_of(spec.roles, reads_input_as_payload);
}

bool wants_input(const JobSpec& role) {
  return reads_input_as_payload(role) || (role.output.stdin_chosen && role.output.stdin_rank);
}

}  // namespace launch::job
