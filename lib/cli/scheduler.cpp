#include "cli/scheduler.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/error.hpp"
#include "base/text.hpp"
#include "cli/hostlist.hpp"

namespace launch::cli {
namespace {

using Given = std::set<std::string>;
using job::Backend;

// The batch script, salloc's shell and the like have ids from here up.
constexpr std::int64_t kFirstSpecialStep = 0xfffffff0;

/// What srun tells a task.
struct Step {
  std::int64_t job = 0;
  std::int64_t id = 0;
  int nodes = 1;
  int node = 0;
  int tasks = 1;
  int task = 0;
  job::TaskSlot slot;
  int most_on_a_node = 1;
  std::string first_host;
};

[[noreturn]] void refuse_variable(const Environment& env, const char* name) {
  const auto value = lookup(env, name);
  throw usage_error("{} is {}, which no srun step would have; to ignore SLURM add --standalone",
                    name, value ? sformat("'{}'", *value) : "not set");
}

std::int64_t number(const Environment& env, const char* name, std::int64_t least,
                    std::int64_t most) {
  const auto value = parse_integer(lookup(env, name).value_or(""));
  if (!value || *value < least || *value > most) refuse_variable(env, name);
  return *value;
}

bool uses_etcd(const job::RendezvousSpec& spec) {
  return spec.backend == Backend::kEtcd || spec.backend == Backend::kEtcdV2;
}

/// The step's own variable where there is one: the job's may describe a larger allocation.
const char* either(const Environment& env, const char* of_step, const char* of_job) {
  return env.contains(of_step) || !env.contains(of_job) ? of_step : of_job;
}

/// A rank has all of its launcher's variables. A job that a rank submits inherits the rank's too,
/// but there the run id names an earlier job. Of that job's processes, only tasks have SLURM_UMASK.
bool in_rank(const Environment& env) {
  const auto run_id = lookup(env, "TORCHELASTIC_RUN_ID");
  if (!run_id) return false;
  const auto parts = split(*run_id, '.');
  const bool names_step = parts.size() == 2 && parse_integer(parts[0]) && parse_integer(parts[1]);
  return !names_step || parts[0] == lookup(env, "SLURM_JOB_ID") || !env.contains("SLURM_UMASK");
}

bool in_step(const Environment& env) {
  // A batch script has most of a task's variables too.
  const auto id = parse_integer(lookup(env, "SLURM_STEP_ID").value_or(""));
  return id && *id >= 0 && *id < kFirstSpecialStep && !in_rank(env);
}

Step read_step(const Environment& env) {
  Step step{.job = number(env, "SLURM_JOB_ID", 0, std::numeric_limits<std::uint32_t>::max()),
            .id = number(env, "SLURM_STEP_ID", 0, kFirstSpecialStep)};
  step.nodes = number(env, either(env, "SLURM_STEP_NUM_NODES", "SLURM_NNODES"), 1, job::kMaxNodes);
  step.tasks =
      number(env, either(env, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), step.nodes, job::kMaxNodes);
  step.node = number(env, "SLURM_NODEID", 0, step.nodes - 1);
  step.task = number(env, "SLURM_PROCID", 0, step.tasks - 1);
  if (step.tasks > step.nodes) {
    const char* name = either(env, "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE");
    const auto counts = expand_counts(lookup(env, name).value_or(""));
    if (!counts || std::ssize(*counts) != step.nodes ||
        std::accumulate(counts->begin(), counts->end(), 0LL) != step.tasks) {
      refuse_variable(env, name);
    }
    step.slot.count = (*counts)[step.node];
    step.slot.index = number(env, "SLURM_LOCALID", 0, step.slot.count - 1);
    step.most_on_a_node = *std::max_element(counts->begin(), counts->end());
  }
  step.first_host = "127.0.0.1";
  if (step.nodes > 1) {
    const char* name = either(env, "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST");
    const auto host = first_host(lookup(env, name).value_or(""));
    if (!host) refuse_variable(env, name);
    step.first_host = *host;
  }
  return step;
}

/// Below the ports that Linux hands out by itself. The launchers move on from one that is taken.
int port_of(const Step& step) {
  constexpr int kFirst = 20000;
  constexpr int kCount = 8999;
  constexpr int kStepsApart = 16;
  return kFirst + static_cast<int>((step.job * kStepsApart + step.id) % kCount);
}

void count_ranks_by_gpus(job::PlacementSpec& placement, const Environment& env) {
  auto gpus = parse_integer(lookup(env, "SLURM_GPUS_ON_NODE").value_or("")).value_or(0);
  if (gpus < 1) return;
  if (placement.gpus || placement.gpus_per_rank) {
    placement.nproc.kind = job::RankCount::Kind::kGpu;
    return;
  }
  // --gpus-per-task shows a task fewer than its node has.
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
    if (const auto visible = lookup_filled(env, name)) {
      gpus = std::min<std::int64_t>(gpus, std::ssize(split(*visible, ',')));
    }
  }
  placement.nproc = {.fixed =
                         static_cast<int>(std::min<std::int64_t>(gpus, job::kMaxRanksPerNode))};
}

void run_one_rank_a_task(job::JobSpec& spec, const Given& given, const Step& step) {
  const auto& nproc = spec.placement.nproc;
  const bool fixed = nproc.kind == job::RankCount::Kind::kFixed;
  if (given.contains("nproc-per-node") && (!fixed || nproc.fixed != 1)) {
    const std::string count = fixed ? std::to_string(nproc.fixed) : "auto";
    throw usage_error(
        "srun started {0} launchers on a node, and each would start --nproc {1} ranks; write "
        "`srun --ntasks-per-node 1 launch --nproc {1} ...` or `srun -n {2} launch ...` (or add "
        "--standalone, for independent tasks)",
        step.most_on_a_node, count, step.tasks);
  }
  if (spec.rendezvous.min_nodes < spec.rendezvous.max_nodes || uses_etcd(spec.rendezvous)) {
    throw usage_error("an elastic job needs one launcher a node; add --ntasks-per-node 1 to srun");
  }
  spec.placement.task_slot = step.slot;
  spec.rendezvous.host_slot = {step.node, step.nodes};
  // Whichever task hosts gets RANK 0, and all on the endpoint's node could.
  if (spec.rendezvous.backend == Backend::kC10d && step.slot.index != 0) {
    spec.rendezvous.conf.emplace("is_host", "0");
  }
}

void meet_within_step(job::RendezvousSpec& spec, const Given& given, const Step& step) {
  if (spec.min_nodes < spec.max_nodes && !given.contains("rdzv-backend")) {
    spec.backend = Backend::kC10d;
  }
  if (!spec.node_rank) spec.node_rank = step.task;
  // Launchers from outside the step may join at an endpoint, if they are told the same --nnodes.
  const bool open = spec.backend != Backend::kStatic && spec.endpoint;
  if (open && given.contains("nnodes")) return;
  spec.max_nodes = std::min(spec.max_nodes, step.tasks);
  if (spec.max_nodes == 1) return;
  if (!spec.run_id) spec.run_id = sformat("{}.{}", step.job, step.id);
  if (open) return;
  spec.conf.emplace("replace_timeout", "0");  // srun starts no task twice
  if (spec.endpoint || uses_etcd(spec)) return;
  if (!spec.master_addr) {
    if (*spec.node_rank == 0 && step.node != 0) {
      throw usage_error("node rank 0 is not on the step's first node, {}; give --master-addr",
                        step.first_host);
    }
    spec.master_addr = step.first_host;
    if (spec.backend == Backend::kC10d) spec.conf.emplace("is_host", step.task == 0 ? "1" : "0");
  }
  if (!spec.master_port) {
    spec.master_port = port_of(step);
    spec.conf.emplace("port_choices", "4");
  }
}

void apply_slurm(job::JobSpec& spec, const Given& given, const Environment& env) {
  auto& rendezvous = spec.rendezvous;
  spec.supervision.scheduler_signals_ranks = true;
  if (rendezvous.standalone) return;
  const Step step = read_step(env);
  const bool sized = given.contains("nnodes");
  const auto fits = [&](int count) {
    return rendezvous.min_nodes <= count && count <= rendezvous.max_nodes;
  };
  // With --nnodes as the count of tasks, the user means each task to be a node.
  const bool shares_nodes =
      step.tasks > step.nodes && !(sized && rendezvous.min_nodes == step.tasks);
  if (shares_nodes && (!sized || fits(step.nodes))) {
    run_one_rank_a_task(spec, given, step);
    rendezvous.min_nodes = rendezvous.max_nodes = step.tasks;
    return meet_within_step(rendezvous, given, step);
  }
  if (!given.contains("nproc-per-node") && step.tasks == step.nodes) {
    count_ranks_by_gpus(spec.placement, env);
  }
  if (!sized) rendezvous.min_nodes = rendezvous.max_nodes = step.tasks;
  if (rendezvous.max_nodes == 1) return;
  const bool has_spares =
      step.tasks > rendezvous.max_nodes &&
      (rendezvous.backend != Backend::kStatic ||
       (rendezvous.min_nodes < rendezvous.max_nodes && !given.contains("rdzv-backend")));
  const bool placed = rendezvous.endpoint || rendezvous.master_addr;
  const bool whole =
      rendezvous.max_nodes == step.tasks || (!placed && (fits(step.tasks) || has_spares));
  if (whole) return meet_within_step(rendezvous, given, step);
  if (!placed) {
    throw usage_error(
        "--nnodes asks for {} nodes, but srun started {}; drop --nnodes, or give --rdzv-endpoint "
        "to meet other steps",
        rendezvous.min_nodes, count_of(step.tasks, "task"));
  }
}

/// A pod of an Indexed Job, which JobSet and Kubeflow also make.
void apply_kubernetes(job::RendezvousSpec& spec, const Environment& env) {
  const auto text = lookup_filled(env, "JOB_COMPLETION_INDEX");
  if (!text || spec.node_rank || spec.standalone || spec.max_nodes == 1) return;
  const auto index = parse_integer(*text);
  const int limit = spec.backend == Backend::kStatic ? spec.max_nodes : job::kMaxNodes;
  if (!index || *index < 0 || *index >= limit) {
    throw usage_error(
        "JOB_COMPLETION_INDEX is '{}', which is no node rank for --nnodes {}; make --nnodes the "
        "Job's completions, or give --node-rank",
        *text, spec.max_nodes);
  }
  spec.node_rank = static_cast<int>(*index);
}

}  // namespace

void apply_scheduler(job::JobSpec& spec, const Given& given, const Environment& env) {
  if (in_step(env)) return apply_slurm(spec, given, env);
  // scancel --full signals all that a batch script started.
  spec.supervision.scheduler_signals_ranks = env.contains("SLURM_JOB_ID");
  apply_kubernetes(spec.rendezvous, env);
}

}  // namespace launch::cli
