// Does what a rank and its DataLoader worker do to OpenMP, and prints the CPUs of each thread.
// With an argument, the worker first moves itself to that CPU.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>

// What `#pragma omp parallel` becomes. Calling it directly lets any compiler build this for both
// run times.
extern "C" void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);

namespace {

void print_cpus(void* label) {
  cpu_set_t mask;
  ::sched_getaffinity(0, sizeof(mask), &mask);
  std::string line = *static_cast<std::string*>(label);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) line += " " + std::to_string(cpu);
  }
  std::puts(line.c_str());
  std::fflush(stdout);
}

// No count of threads means OMP_NUM_THREADS.
void parallel_region(const char* who, unsigned threads) {
  const char* rank = std::getenv("LOCAL_RANK");
  std::string label = std::string(who) + (rank != nullptr ? rank : "");
  GOMP_parallel(print_cpus, &label, threads, 0);
}

}  // namespace

int main(int argc, char** argv) {
  parallel_region("rank", 0);
  const pid_t worker = ::fork();
  if (worker == 0) {
    if (argc > 1) {
      cpu_set_t mask;
      CPU_ZERO(&mask);
      CPU_SET(std::stoi(argv[1]), &mask);
      ::sched_setaffinity(0, sizeof(mask), &mask);
    }
    parallel_region("worker", 1);  // as PyTorch's do; with more, libgomp hangs after a fork
    ::_exit(0);
  }
  int status = 1;
  ::waitpid(worker, &status, 0);
  return status == 0 ? 0 : 1;
}
