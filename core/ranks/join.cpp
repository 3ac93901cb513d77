// Reads the launcher's environment variables, and loads the MPI module if they announce several ranks.

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/fail.h>
#include <tachy/core/detail/modules.h>
#include <tachy/core/detail/parallel.h>
#include <tachy/core/detail/ranks.h>

namespace tachy {

using namespace detail;

namespace {

Transport* joined = nullptr;
int own_rank = 0;
int ranks = 1;

/// The first of several environment variables that is set: its NAME=VALUE text, and its value as an integer.
struct Variable {
  explicit Variable(std::initializer_list<const char*> names) {
    for (const char* each : names) {
      const char* text = std::getenv(each);
      if (text == nullptr || *text == 0) continue;
      setting = fmt::format("{}={}", each, text);
      value = std::strtol(text, nullptr, 10);
      return;
    }
  }
  explicit operator bool() const { return !setting.empty(); }

  std::string setting;
  int64_t value = 0;
};

void refuse_other_launchers() {
  const Variable rank({"RANK", "LOCAL_RANK"});
  // A rank of -1 is how PyTorch's launchers say that there is none.
  if (rank && rank.value >= 0 && (rank.value != 0 || Variable({"WORLD_SIZE"}).value != 1)) {
    refuse(
        "{} is set, but there is no MPI world, so each process would train separately; start it with "
        "mpirun -np N, or unset RANK and LOCAL_RANK",
        rank.setting);
  }
  if (Variable({"SLURM_STEP_NUM_TASKS"}).value > 1 && Variable({"SLURM_PROCID"}).value == 0)
    warn_once(
        "srun has started no MPI world, so each task trains separately; to share a run, add --mpi=pmix");
}

/// Whether the user has told Open MPI how to bind the ranks. Version 4 passes that on in environment
/// variables, and version 5 has it only in the launcher's arguments.
bool is_bound_by_user() {
  if (Variable({"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_cpu_set", "OMPI_MCA_orte_rankfile",
                "PRTE_MCA_hwloc_default_binding_policy", "PRTE_MCA_hwloc_default_cpu_list"})) {
    return true;
  }
  std::ifstream arguments(fmt::format("/proc/{}/cmdline", getppid()));
  for (std::string word; std::getline(arguments, word, '\0');) {
    const size_t start = word.find_first_not_of('-');
    if (start == 0 || start == std::string::npos) continue;
    for (const char* flag :
         {"bind-to", "bindto", "map-by", "mapby", "cpu-list", "cpu-set", "cpus-per-", "rankfile"}) {
      if (word.substr(start).starts_with(flag)) return true;
    }
  }
  return false;
}

/// Unless it is told otherwise, Open MPI binds each rank to one core, and leaves the rest idle. Version 4
/// does so for one or two ranks.
void undo_default_binding(int64_t count) {
  cpu_set_t own;
  cpu_set_t all;
  if (!Variable({"OMPI_MCA_orte_bound_at_launch", "PRTE_LAUNCHED"}) || is_bound_by_user() ||
      sched_getaffinity(0, sizeof own, &own) != 0 || sched_getaffinity(getppid(), sizeof all, &all) != 0) {
    return;
  }
  const bool has_one_core = count <= 2 || CPU_COUNT(&own) <= 2;
  if (has_one_core && CPU_COUNT(&all) > Variable({"OMPI_COMM_WORLD_LOCAL_SIZE"}).value)
    sched_setaffinity(0, sizeof all, &all);
}

/// Finds this rank's local rank, and divides the host's CPUs among the ranks whose affinity masks overlap.
void divide_host_cpus() {
  struct Binding {
    int host;
    cpu_set_t cpus;
  };
  std::vector<Binding> bindings(ranks);
  Binding& own = bindings[own_rank];
  own.host = joined->host();
  if (sched_getaffinity(0, sizeof own.cpus, &own.cpus) != 0) std::memset(&own.cpus, 0xFF, sizeof own.cpus);
  all_gather_rows(bindings.data(), ranks, sizeof(Binding));
  int on_same_cpus = 0;
  local_rank() = {0, 0};
  for (int rank = 0; rank < ranks; ++rank) {
    if (bindings[rank].host != own.host) continue;
    cpu_set_t both;
    CPU_AND(&both, &bindings[rank].cpus, &own.cpus);
    on_same_cpus += CPU_COUNT(&both) > 0 ? 1 : 0;
    local_rank().index += rank < own_rank ? 1 : 0;
    ++local_rank().count;
  }
  share_cpus(on_same_cpus, local_rank().count);
}

/// Every rank applies the same update, which must round the same way, so all use one instruction set.
void select_common_instruction_set() {
  const std::vector<std::string> used = all_gather_texts(instruction_set());
  const std::vector<std::string> own = instruction_sets();
  // Another host's instruction set is missing from `own` only if it is better than all of this host's.
  const auto weakest = std::find_first_of(own.rbegin(), own.rend(), used.begin(), used.end());
  set_instruction_set(*weakest);
  require_same_on_ranks("the kind of CPU", instruction_set());
}

Transport* start_mpi(const std::string& reason) {
  const std::string path = mpi_module();
  if (path.empty())
    refuse(
        "{} asks for several ranks, but tachy was built without MPI; install libopenmpi-dev and build again",
        reason);
  return reinterpret_cast<Transport* (*)()>(load_entry(path, "tachy_mpi_transport", "MPI"))();
}

void join() {
  const Variable pmix({"PMIX_RANK"});
  const Variable size = pmix ? Variable({"OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"})
                             : Variable({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"});
  if (size) undo_default_binding(size.value);
  if (size ? size.value <= 1 : !pmix) return refuse_other_launchers();

  Transport* started = start_mpi(size ? size.setting : pmix.setting);
  if (size && started->count() != size.value) {
    refuse("{} is set, but MPI gives a world size of {}; use the mpirun of the MPI that tachy was built with",
           size.setting, started->count());
  }
  if (started->count() == 1) return refuse_other_launchers();
  joined = started;
  own_rank = joined->rank();
  ranks = joined->count();
  divide_host_cpus();
  select_common_instruction_set();
}

}  // namespace

void join_ranks() {
  static std::mutex mutex;
  static bool is_done = false;
  const std::lock_guard lock(mutex);
  if (is_done) return;
  join();
  is_done = true;
}

int this_rank() { return own_rank; }
int rank_count() { return ranks; }

Transport* detail::transport() { return joined; }

std::string detail::mpi_module() { return module_beside_core("libtachy_mpi.so"); }

LocalRank& detail::local_rank() {
  static LocalRank own;
  return own;
}

}  // namespace tachy
